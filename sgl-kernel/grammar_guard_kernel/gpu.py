"""The Triton kernels, for CUDA and ROCm. Each operation is one launch.

Logits are handled as bit patterns, so an allowed NaN keeps its payload.
"""

import contextlib

import torch
import triton
import triton.language as tl

from grammar_guard_kernel.measures import Measures
from grammar_guard_kernel.reference import new_status
from grammar_guard_kernel.status import EMPTY, NOT_FINITE

_EMPTY = tl.constexpr(EMPTY)
_NOT_FINITE = tl.constexpr(NOT_FINITE)
_LOWEST = tl.constexpr(-3e38)

MINUS_INFINITY = {torch.float32: -0x800000, torch.float16: -0x400, torch.bfloat16: -0x80}
"""The bits of -inf, read as a signed integer of the same size."""

APPLY_BLOCK, APPLY_WARPS = 4096, 8
SCREEN_BLOCK, SCREEN_WARPS = 8192, 16


@triton.jit
def _as_bits(logits: tl.tensor) -> tl.tensor:
    if logits.dtype.element_ty.primitive_bitwidth == 32:
        bits = logits.to(tl.pointer_type(tl.int32), bitcast=True)
    else:
        bits = logits.to(tl.pointer_type(tl.int16), bitcast=True)
    return bits


@triton.jit
def _report(entry: tl.tensor, found: tl.tensor, fresh: tl.tensor) -> None:
    """A fresh entry is not initialised. Any other is kept unless it is 0."""
    tl.store(entry, found, mask=(tl.load(entry) == 0) | (fresh != 0))


@triton.jit
def _has_survivor(
    row: tl.tensor,
    mask: tl.tensor,
    width: tl.tensor,
    words: tl.tensor,
    MINUS_INF: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Whether an allowed logit is above -inf. One round nearly always settles it: skip to the
    next word that allows anything, and look at the block of logits that starts there."""
    found = tl.full((), 0, tl.int32)
    start = tl.full((), 0, tl.int32)
    while (found == 0) & (start < words):
        ahead = start + tl.arange(0, BLOCK)
        allows = tl.load(mask + ahead, mask=ahead < words, other=0) != 0
        start = tl.min(tl.where(allows, ahead, start + BLOCK))
        near = start + tl.arange(0, BLOCK // 32)[:, None]
        bit = tl.arange(0, 32)[None, :]
        packed = tl.load(mask + near, mask=near < words, other=0)
        columns = near * 32 + bit
        allowed = (((packed >> bit) & 1) != 0) & (columns < width)
        values = tl.load(row + columns, mask=allowed, other=MINUS_INF)
        found = tl.max((values != MINUS_INF).to(tl.int32))
        start += BLOCK // 32
    return found


@triton.jit(do_not_specialize=["height", "words", "fresh"])
def apply_kernel(
    logits: tl.tensor,
    bitmask: tl.tensor,
    rows: tl.tensor,
    status: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    words: tl.tensor,
    logits_stride: tl.tensor,
    bitmask_stride: tl.tensor,
    fresh: tl.tensor,
    MINUS_INF: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each block of each mask row.

    A row's first program also decides whether the row is empty. It waits for no other program:
    it reads only allowed logits, which nobody changes, and it alone writes column 0.
    """
    index = tl.program_id(0).to(tl.int64)
    block = tl.program_id(1)
    target = index if rows is None else tl.load(rows + index).to(tl.int64)
    if (target >= 0) & (target < height):
        row = _as_bits(logits) + target * logits_stride
        mask = bitmask + index * bitmask_stride

        # Groups of 16 bytes are skipped, overwritten or blended whole, as vector accesses.
        GROUP: tl.constexpr = 128 // logits.dtype.element_ty.primitive_bitwidth
        first = block * BLOCK + tl.arange(0, BLOCK // GROUP)[:, None] * GROUP
        lane = tl.arange(0, GROUP)[None, :]
        packed = tl.load(mask + first // 32, mask=first // 32 < words, other=0)
        group = (packed >> (first % 32)) & ((1 << GROUP) - 1)
        columns = first + lane
        changes = (group != (1 << GROUP) - 1) & (columns < width)
        values = tl.load(row + columns, mask=changes & (group != 0), other=MINUS_INF)
        values = tl.where(((group >> lane) & 1) != 0, values, MINUS_INF).to(values.dtype)
        tl.store(row + columns, values, mask=changes)

        if block == 0:
            empty = _has_survivor(row, mask, width, words, MINUS_INF, BLOCK) == 0
            tl.debug_barrier()  # Column 0 is written last, after every thread's reads and writes.
            tl.store(row, 0, mask=empty)
            _report(status + target, tl.where(empty, _EMPTY, 0), fresh)


# Triton compiles again for each new mix of aligned pointers and of integers that are 1 or multiples
# of 16. `ALIGNED` stands for all of that, so that `warm` has few forms to compile.
@triton.jit(
    do_not_specialize=[
        *("logits", "pool", "numbers", "status", "slots", "sums", "kept"),
        *("width", "masks", "words", "logits_stride", "pool_stride", "fresh"),
    ]
)
def screen_kernel(
    logits: tl.tensor,
    pool: tl.tensor,
    numbers: tl.tensor,
    status: tl.tensor,
    slots: tl.tensor,
    sums: tl.tensor,
    kept: tl.tensor,
    width: tl.tensor,
    masks: tl.tensor,
    words: tl.tensor,
    logits_stride: tl.tensor,
    pool_stride: tl.tensor,
    fresh: tl.tensor,
    MINUS_INF: tl.constexpr,
    MASKED: tl.constexpr,
    MEASURED: tl.constexpr,
    ALIGNED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Screens, masks too if `MASKED`, and fills `Measures` if `MEASURED`. One program for each row,
    so that the verdict and the repair need no second launch."""
    index = tl.program_id(0).to(tl.int64)
    row = _as_bits(logits) + index * logits_stride
    if ALIGNED:
        row = tl.multiple_of(row, 16)
        width = width // 16 * 16
    if MASKED:
        number = tl.load(numbers + index)
        mask = pool + number.to(tl.int64) * pool_stride
        words = tl.where((number >= 0) & (number < masks), words, 0)
        unmasked = tl.where(number < 0, -1, 0)
    if MEASURED:
        slot = tl.where(number < 0, -1, tl.load(slots + index))
        highest = tl.full((), _LOWEST, tl.float32)
        highest_allowed = tl.full((), _LOWEST, tl.float32)
        total = tl.full((), 0, tl.float32)
        total_allowed = tl.full((), 0, tl.float32)

    # Groups of 16 bytes are read whole, and written whole if the mask changes them.
    BITS: tl.constexpr = logits.dtype.element_ty.primitive_bitwidth
    GROUP: tl.constexpr = 128 // BITS
    MAGNITUDE: tl.constexpr = (1 << (BITS - 1)) - 1
    INFINITY: tl.constexpr = MINUS_INF & MAGNITUDE
    groups = tl.arange(0, BLOCK // GROUP)[:, None] * GROUP
    lane = tl.arange(0, GROUP)[None, :]

    # The largest magnitude among the logits that are allowed or not finite, -inf apart.
    largest = tl.full((BLOCK // GROUP, GROUP), -1, tl.int32)
    for start in tl.range(0, width, BLOCK):
        first = start + groups
        columns = first + lane
        values = tl.load(row + columns, mask=columns < width, other=MINUS_INF)
        magnitudes = tl.where(values == MINUS_INF, -1, values.to(tl.int32) & MAGNITUDE)
        if MASKED:
            packed = tl.load(mask + first // 32, mask=first // 32 < words, other=0) | unmasked
            group = (packed >> (first % 32)) & ((1 << GROUP) - 1)
            allowed = ((group >> lane) & 1) != 0
            if MEASURED:  # noqa: SIM102 - This one is decided as the kernel is compiled.
                if slot >= 0:
                    floats = values.to(tl.float32, bitcast=True)
                    copy = kept + slot.to(tl.int64) * width + columns
                    tl.store(copy, floats, mask=(group != 0) & (columns < width))
                    higher = tl.maximum(highest, tl.max(floats))
                    weights, scale = tl.exp(floats - higher), tl.exp(highest - higher)
                    total = total * scale + tl.sum(weights)
                    total_allowed = total_allowed * scale + tl.sum(tl.where(allowed, weights, 0))
                    best = tl.max(tl.where(allowed, floats, _LOWEST))
                    highest, highest_allowed = higher, tl.maximum(highest_allowed, best)
            changes = (group != (1 << GROUP) - 1) & (columns < width)
            values = tl.where(allowed, values, MINUS_INF).to(values.dtype)
            tl.store(row + columns, values, mask=changes)
            magnitudes = tl.where(allowed | (magnitudes >= INFINITY), magnitudes, -1)
        largest = tl.maximum(largest, magnitudes)
    if MEASURED:
        tl.store(sums + 4 * index, highest)
        tl.store(sums + 4 * index + 1, total)
        tl.store(sums + 4 * index + 2, highest_allowed)
        tl.store(sums + 4 * index + 3, total_allowed)
    peak = tl.max(largest)
    found = tl.where(peak >= INFINITY, _NOT_FINITE, tl.where(peak < 0, _EMPTY, 0))

    if found != 0:
        tl.debug_barrier()  # The repair comes after every thread's masking.
        for start in tl.range(0, width, BLOCK):
            cleared = start + tl.arange(0, BLOCK)
            tl.store(row + cleared, tl.where(cleared == 0, 0, MINUS_INF), mask=cleared < width)
    _report(status + index, found, fresh)


class TritonKernel:
    name = "triton"

    def apply(
        self,
        logits: torch.Tensor,
        bitmask: torch.Tensor,
        rows: torch.Tensor | None,
        status: torch.Tensor | None,
    ) -> torch.Tensor:
        height, width = logits.shape
        # Where the kernel writes every entry, zeroing the status would be a wasted launch.
        fresh = status is None and rows is None
        if status is None:
            status = logits.new_empty(height, dtype=torch.int32) if fresh else new_status(logits)
        with _on_device_of(logits):
            apply_kernel[bitmask.shape[0], -(-width // APPLY_BLOCK)](
                logits,
                bitmask,
                rows,
                status,
                height,
                width,
                min(bitmask.shape[1], -(-width // 32)),
                logits.stride(0),
                bitmask.stride(0),
                int(fresh),
                MINUS_INFINITY[logits.dtype],
                APPLY_BLOCK,
                num_warps=APPLY_WARPS,
            )
        return status

    def screen(self, logits: torch.Tensor, status: torch.Tensor | None) -> torch.Tensor:
        return self.mask_and_screen(logits, None, None, status)

    def mask_and_screen(
        self,
        logits: torch.Tensor,
        pool: torch.Tensor | None,
        numbers: torch.Tensor | None,
        status: torch.Tensor | None,
        measures: Measures | None = None,
    ) -> torch.Tensor:
        height, width = logits.shape
        stride = logits.stride(0) if height > 1 else 0
        fresh = status is None
        if status is None:
            status = logits.new_empty(height, dtype=torch.int32)
        with _on_device_of(logits):
            screen_kernel[(height,)](
                logits,
                pool,
                numbers,
                status,
                *(measures or (None, None, None)),
                width,
                *((0, 0) if pool is None else pool.shape),
                stride,
                0 if pool is None else pool.stride(0),
                int(fresh),
                MINUS_INFINITY[logits.dtype],
                pool is not None,
                measures is not None,
                (logits.data_ptr() | width | stride) % 16 == 0,
                SCREEN_BLOCK,
                num_warps=SCREEN_WARPS,
            )
        return status


def _on_device_of(logits: torch.Tensor) -> contextlib.AbstractContextManager:
    """Triton launches on the current device, wherever the tensors are."""
    if logits.is_cuda and logits.get_device() != torch.cuda.current_device():
        return torch.cuda.device(logits.device)
    return contextlib.nullcontext()
