"""Running a kernel over whole arrays."""

from collections.abc import Sequence

import numpy as np

from tilecast.engine.kernel import Kernel, Operand, Port, Words
from tilecast.engine.runs import cut, gather, is_plain, scatter
from tilecast.engine.selection import select_executable
from tilecast.engine.threads import run_pieces

_COPIED_PIECE_LANES = 1 << 16  # copies of strided data should stay in cache


def run(
    kernel: Kernel,
    inputs: Sequence[Operand],
    outputs: Sequence[Words],
    element_flags: Words | None = None,
) -> int:
    """Fills the outputs and returns the OR of all flags.

    Arrays are read in C order, and may have any shape, strides and byte order. An output may be
    the very same memory as an input, but must not overlap it in any other way.
    """
    lanes = outputs[0].size * kernel.outputs[0].per
    with_flags = element_flags is not None
    output_ports = kernel.output_ports(with_flags)
    if element_flags is not None:
        outputs = (*outputs, element_flags)

    plain = True
    for operand, port in zip((*inputs, *outputs), kernel.inputs + output_ports, strict=True):
        if isinstance(operand, np.ndarray):
            # Generated code trusts these sizes.
            if operand.size * port.per != lanes or operand.itemsize * 8 != port.bits:
                raise ValueError(f"{operand.dtype}[{operand.size}] is not {lanes} lanes of {port}")
            plain = plain and is_plain(operand)
    if lanes % kernel.group:
        raise ValueError(f"{lanes} lanes are not whole groups of {kernel.group}")
    if lanes == 0:
        return 0

    executable = select_executable(kernel, inputs, with_flags, lanes)
    shortest, longest = executable.piece_lanes, executable.longest_piece
    if not plain:
        shortest = longest = min(shortest, _COPIED_PIECE_LANES)
    elif lanes <= shortest:
        return executable(inputs, outputs, lanes)

    def run_piece(start: int, stop: int) -> int:
        sources = [cut(x, port, start, stop) for x, port in zip(inputs, kernel.inputs, strict=True)]
        targets = [
            _room(y, port, start, stop) for y, port in zip(outputs, output_ports, strict=True)
        ]
        flags = executable(sources, targets, stop - start)
        for target, output, port in zip(targets, outputs, output_ports, strict=True):
            if not is_plain(output):
                scatter(target, output, start // port.per)
        return flags

    return run_pieces(run_piece, lanes, shortest, longest, executable.max_threads)


def _room(output: Words, port: Port, start: int, stop: int) -> Words:
    if is_plain(output):
        return gather(output, start // port.per, stop // port.per)
    return np.empty((stop - start) // port.per, output.dtype.newbyteorder("="))
