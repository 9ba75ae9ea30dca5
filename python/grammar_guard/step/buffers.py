"""Host memory for masks, reused from step to step."""

from __future__ import annotations

from typing import Any

import torch


class MaskBuffer:
    """Rows of a mask, and the logits row that each belongs to."""

    def __init__(self, capacity: int, words: int, device: torch.device) -> None:
        pinned = device.type == "cuda"
        self.capacity = capacity
        self._device = device
        self._is_local = device.type == "cpu"
        self._mask = torch.empty((capacity, words), dtype=torch.int32, pin_memory=pinned)
        self._rows = torch.empty(capacity, dtype=torch.int32, pin_memory=pinned)
        self._copied: Any = torch.cuda.Event() if pinned else None
        self._views: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # Slicing is slow.
        self.mask = self._mask.numpy()
        self.rows = self._rows.numpy()

    def send(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The first `count` rows on the device. Only a pinned buffer's copy is left in flight."""
        if (views := self._views.get(count)) is None:
            views = self._views[count] = self._mask[:count], self._rows[:count]
        if self._is_local:
            return views
        later = self._copied is not None
        mask, rows = (view.to(self._device, non_blocking=later) for view in views)
        if later:
            self._copied.record()
        return mask, rows

    def is_free(self) -> bool:
        return self._copied is None or self._copied.query()


class MaskBuffers:
    """Under overlap, the host fills the next mask while the last may still be on its way to the
    device. A buffer is therefore handed out again only once its copy is done.
    """

    def __init__(self, words: int) -> None:
        self._words = words
        self._buffers: dict[torch.device, list[MaskBuffer]] = {}

    def take(self, rows: int, device: torch.device) -> MaskBuffer:
        buffers = self._buffers.setdefault(device, [])
        for buffer in buffers:
            if buffer.is_free():
                if buffer.capacity >= rows:
                    return buffer
                buffers.remove(buffer)
                break
        buffers.append(MaskBuffer(1 << (rows - 1).bit_length(), self._words, device))
        return buffers[-1]
