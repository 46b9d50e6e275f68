"""A kernel: a function on lanes, and the arrays that it reads and writes."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tilecast.engine.lanes import Lanes, where

Words = NDArray[Any]


class Port(NamedTuple):
    """An array of unsigned words, one for every `per` lanes.

    An input word is repeated over its lanes; an output word comes from the first of them.
    """

    bits: int
    per: int = 1


class Halves(Port):
    """A kernel's only input, which reaches its body as two arguments: upper and lower half.

    The executor may put the lanes in any order, so the kernel cannot have groups.
    """


class Signal(NamedTuple):
    """Raises `flags` in the lanes whose unsigned `witness` is above `limit`.

    Where only the OR over all lanes is wanted, a running maximum is all that this costs.
    """

    flags: int
    witness: Lanes
    limit: int = 0

    @staticmethod
    def between(flags: int, value: Lanes, first: int, last: int) -> "Signal":
        top = (1 << value.bits) - 1  # what lies past `last` wraps around to small numbers
        return Signal(flags, value + (top - last), top - last + first - 1)


class Counter(NamedTuple):
    """An input that counts up by one a lane, wrapping at its port's width."""

    start: int = 0


# An int is the same in every lane, and may change from call to call without a new kernel.
Operand = Words | int | Counter


Body = Callable[..., tuple[Lanes | list[Signal], ...]]


def flags_of(signals: list[Signal], zero: Lanes) -> Lanes:
    each = (where(x.witness.above(x.limit), zero.like(x.flags), 0) for x in signals)
    return reduce(or_, each, zero)


def evaluate(
    body: Body, arguments: Sequence[Lanes], element_flags: bool
) -> tuple[list[Lanes], Lanes | list[Signal]]:
    """The lanes of each output port, and the flags."""
    *results, flags = body(*arguments)
    outputs = [result for result in results if isinstance(result, Lanes)]
    if element_flags:
        if isinstance(flags, list):
            flags = flags_of(flags, arguments[0].resize(8).like(0))
        outputs.append(flags)
    return outputs, flags


class Executable(Protocol):
    """A kernel made ready for one executor."""

    piece_lanes: int  # the fewest lanes that are worth a call of their own
    longest_piece: int
    max_threads: int

    def __call__(self, inputs: Sequence[Operand], outputs: Sequence[Words], lanes: int) -> int:
        """Runs on contiguous arrays in host byte order, and returns the OR of all flags."""


class Kernel:
    """`body` takes one `Lanes` per input, at its port's width. It returns one per output, which
    is cut or zero-extended to fit, and last the flags: lanes whose low 8 bits count, or a list
    of `Signal`.

    `lane_bits` is the width that most of the work is done in. `group`, a power of two up to 128,
    is the largest `per` or `group_max` size; the kernel runs on whole groups only.
    """

    def __init__(
        self,
        body: Body,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        lane_bits: int = 32,
        group: int = 1,
    ) -> None:
        self.body = body
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.lane_bits = lane_bits
        self.group = max(group, *(port.per for port in self.inputs + self.outputs))
        # Machine code lives here, so that it is freed when a bounded cache drops the kernel.
        self.compiled: dict[object, Executable] = {}
        self.interpreted_work = 0

    def output_ports(self, element_flags: bool) -> tuple[Port, ...]:
        return (*self.outputs, Port(8)) if element_flags else self.outputs
