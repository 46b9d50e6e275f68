"""Running a kernel over blocks: in one go where it can see them whole, else slab by slab."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tilecast.engine import Counter, Kernel, Operand, run
from tilecast.engine.threads import run_pieces, thread_count
from tilecast.formats import BinaryFormat, Codes
from tilecast.kernels.blocks.quantize import maxima_kernel
from tilecast.ops.blocks.blocking import Blocking
from tilecast.ops.blocks.slabs import Slab


class Plane(NamedTuple):
    """An array with one entry for each `span` elements along the axis."""

    codes: Codes
    span: int = 1


def run_on_blocks(
    kernel: Kernel,
    blocking: Blocking,
    inputs: Sequence[Plane],
    constants: Sequence[Operand],
    outputs: Sequence[Plane],
    element_flags: Codes | None,
) -> int:
    """Unless the blocks are fusable, the kernel takes and gives every plane for each element."""
    if blocking.is_fusable:
        operands = [*(plane.codes for plane in inputs), *constants]
        return run(kernel, operands, [plane.codes for plane in outputs], element_flags)
    sources, targets = ([(blocking.folded(x), n) for x, n in side] for side in (inputs, outputs))
    each = None if element_flags is None else blocking.folded(element_flags)

    def work(slab: Slab) -> int:
        operands: list[Operand] = [_spread(slab, x, span) for x, span in sources]
        operands += [Counter(slab.first) if type(x) is Counter else x for x in constants]
        rooms = [y[slab.box] if n == 1 else np.empty(slab.shape, y.dtype) for y, n in targets]
        flags = run(kernel, operands, rooms, None if each is None else each[slab.box])
        for room, (target, span) in zip(rooms, targets, strict=True):
            if span > 1:
                target[slab.grouped({1: span}).box] = room[:, ::span]
        return flags

    return _run_slabs(blocking, work)


def largest_magnitudes(blocking: Blocking, codes: Codes, fmt: BinaryFormat, span: int) -> Plane:
    maxima = np.empty(blocking.group_shape(span), fmt.code_dtype)
    if blocking.is_fusable:
        run(maxima_kernel(fmt, span), [codes], [maxima])
        return Plane(maxima, span)
    folded = blocking.folded(codes)

    def work(slab: Slab) -> int:
        magnitudes = folded[slab.box] & ((1 << fmt.sign_bit) - 1)
        _reduce(magnitudes, span, blocking.folded(maxima)[slab.grouped({1: span}).box])
        return 0

    _run_slabs(blocking, work)
    return Plane(maxima, span)


def _spread(slab: Slab, plane: Codes, span: int) -> Codes:
    """The slab's part of a plane, each entry repeated for the elements of its group."""
    groups, length = plane[slab.grouped({1: span}).box], slab.shape[1]
    if span == 1:
        return groups
    return groups.repeat(np.diff(np.arange(0, length, min(span, length)), append=length), axis=1)


def _reduce(magnitudes: Codes, span: int, maxima: Codes) -> None:
    rows, length, columns = magnitudes.shape
    span = min(span, length)
    if columns == 1:
        np.maximum.reduceat(magnitudes, np.arange(0, length, span), axis=1, out=maxima)
        return
    whole = length // span  # across rows this is several times faster than reduceat
    body = magnitudes[:, : whole * span].reshape(rows, whole, span, columns)
    body.max(axis=2, out=maxima[:, :whole])
    if length % span:
        magnitudes[:, whole * span :].max(axis=1, out=maxima[:, whole])


def _run_slabs(blocking: Blocking, work: Callable[[Slab], int]) -> int:
    slabs = [slab for slab in blocking.slabs() if slab.size]
    return run_pieces(lambda start, _: work(slabs[start]), len(slabs), 1, 1, thread_count())
