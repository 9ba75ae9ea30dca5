"""The masks that a device holds, by number."""

from __future__ import annotations

import torch
import tvm_ffi

from grammar_guard_kernel import matcher as kernel


class DevicePool:
    """The pool lives on the host, and a device has a copy of it.

    Each step sends the rows that changed, on the stream that then applies the mask. So a row is
    overwritten only after the kernels of earlier steps have read it.
    """

    def __init__(self, store: kernel.Store, rows: int, device: torch.device) -> None:
        self.rows, self.device = rows, device
        self._host = torch.empty((rows, store.words), dtype=torch.int32, device="cpu")
        self._numbers = torch.empty(rows, dtype=torch.int32, device="cpu")
        self.native = kernel.Pool(store, self._host)
        self.numbers = self._numbers.numpy()
        """For each logits row of the step under way."""
        self.native_numbers = tvm_ffi.from_dlpack(self._numbers)
        self._is_local = device.type == "cpu"
        self.masks = self._host if self._is_local else torch.zeros_like(self._host, device=device)
        self._views: dict[int, torch.Tensor] = {}  # Slicing takes longer than a mask does.

    def send(self, count: int) -> torch.Tensor:
        """Brings `masks` up to date, and returns the first numbers. It does not wait for a GPU."""
        if (numbers := self._views.get(count)) is None:
            numbers = self._views[count] = self._numbers[:count]
        if self._is_local:
            return numbers
        if len(
            changed := torch.tensor(self.native.take_changed(), dtype=torch.int64, device="cpu")
        ):
            rows = self._staging((len(changed), self._host.shape[1]), torch.int32)
            torch.index_select(self._host, 0, changed, out=rows)
            self.masks.index_copy_(
                0, self._copy(changed), rows.to(self.device, non_blocking=self._pins)
            )
        return self._copy(numbers)

    @property
    def _pins(self) -> bool:
        return self.device.type == "cuda"

    def _staging(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Under overlap the host fills the next mask while this one is on its way. torch hands out
        pinned memory again only once the copies from it are done."""
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=self._pins)

    def _copy(self, values: torch.Tensor) -> torch.Tensor:
        staged = self._staging(tuple(values.shape), values.dtype).copy_(values)
        return staged.to(self.device, non_blocking=self._pins)
