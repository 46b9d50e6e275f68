"""A kernel: a function on lanes, and the arrays that it reads and writes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tilecast.engine.lanes import Lanes

Words = NDArray[Any]


class Port(NamedTuple):
    """An array of unsigned words, one for every `per` lanes.

    An input word is repeated over its lanes; an output word comes from the first of them.
    """

    bits: int
    per: int = 1


class Counter(NamedTuple):
    """An input that counts up by one a lane, wrapping at its port's width."""

    start: int = 0


# An int is the same in every lane, and may change from call to call without a new kernel.
Operand = Words | int | Counter


class Executable(Protocol):
    """A kernel made ready for one executor."""

    piece_lanes: int  # how many lanes one call should take
    max_threads: int

    def __call__(self, inputs: Sequence[Operand], outputs: Sequence[Words], lanes: int) -> int:
        """Runs on contiguous arrays in host byte order, and returns the OR of all flags."""


class Kernel:
    """`body` takes one `Lanes` per input, at its port's width. It returns one per output, which
    is cut or zero-extended to fit, and last the flags, of which the low 8 bits count.

    `lane_bits` is the width that most of the work is done in. `group`, a power of two up to 128,
    is the largest `per` or `group_max` size; the kernel runs on whole groups only.
    """

    def __init__(
        self,
        body: Callable[..., tuple[Lanes, ...]],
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
