"""A kernel: a function on lanes, and the arrays that it reads and writes."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from tilecast.engine.lanes import Lanes, where

Words = NDArray[Any]
IMPORTED_AT = time.time_ns()  # tells the cache whether the source on disk is the one that runs


@dataclass(frozen=True)
class Port:
    """An array of unsigned words, one for every `per` lanes.

    An input word is repeated over its lanes; an output word comes from the first of them.
    """

    bits: int
    per: int = 1


class Halves(Port):
    """A kernel's only input, which reaches its body as two arguments: upper and lower half.

    The executor may put the lanes in any order, so the kernel cannot have groups.
    """


@dataclass(frozen=True)
class Steps(Port):
    """An input with extra leading axes, which the body gets as a `Series` to `fold` over.

    `lengths` has an entry for each such axis, which is None if any length will do. The operand's
    other axes have the outputs' shape. Any strides work. The fastest is a stride of 0 or one word
    along the last axis. The next fastest is a last leading axis of adjacent words, if its length
    is a fixed power of two and the body unrolls it.

    With `a[k, i, j] = A[i, k]` and `b[k, i, j] = B[k, j]` as broadcast views, this is `A @ B`:

        def body(a, b, c):
            (total,) = fold(lambda total, x, y: (total + x * y,), (c,), a, b)
            return total, c.like(0)

        run(Kernel(body, [Steps(32), Steps(32), Port(32)], [Port(32)]), [a, b, 0], [product])

    Lanes are visited in C order, so the caller blocks for the cache by splitting and ordering axes.
    Such a kernel has no groups, and its outputs must not overlap its steps.
    """

    lengths: tuple[int | None, ...] = (None,)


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
    """An input whose value rises by one from lane to lane, and wraps at its port's width."""

    start: int = 0


# An int is the same in every lane, and may change from call to call without a new kernel.
Operand = Words | int | Counter
# Where neighbouring lanes find their words. In an array the words are "adjacent", all the "same",
# or "apart" by a stride. "across" is like "apart", but each lane's last steps are adjacent and are
# loaded together. "word" is an int, and "counter" a `Counter`.
Access = Literal["adjacent", "same", "apart", "across", "word", "counter"]

Body = Callable[..., tuple[Lanes | list[Signal], ...]]


class FloatRoute(NamedTuple):
    """A faster body with the same results, which may use the instructions in `floats.py`.

    It runs under its own control word, and only on CPUs for which its results are proved. The CPU
    keeps one set of flags for all lanes, so a route that `raises` any is not used when element
    flags are asked for. Such a route must not call `Lanes.quotient`, which would raise the inexact
    flag. A `Halves` input reaches this body in one piece.
    """

    body: Body
    rounding: str  # "rne", "rtm", "rtp" or "rtz"
    # What to add to the body's flags for invalid, division by zero, overflow, underflow, inexact.
    raises: tuple[int, int, int, int, int]
    lane_bits: int = 32


def flags_of(signals: list[Signal], zero: Lanes) -> Lanes:
    each = (where(x.witness.above(x.limit), zero.like(x.flags), 0) for x in signals)
    return reduce(or_, each, zero)


def evaluate(
    body: Body, arguments: Sequence[Any], element_flags: bool
) -> tuple[list[Lanes], Lanes | list[Signal]]:
    """Calls a body, and returns the lanes of each output port and the flags."""
    *results, flags = body(*arguments)
    outputs = [result for result in results if isinstance(result, Lanes)]
    if element_flags:
        if isinstance(flags, list):
            flags = flags_of(flags, outputs[0].resize(8).like(0))
        outputs.append(flags)
    return outputs, flags


class Executable(Protocol):
    """A kernel made ready for one executor."""

    piece_lanes: int  # the size of a piece, where Python divides the work
    max_threads: int

    def __call__(self, inputs: Sequence[Any], outputs: Sequence[Words], lanes: int) -> int:
        """Runs on contiguous arrays in host byte order, and returns the OR of all flags."""


def variant_of(accesses: tuple[Access, ...], element_flags: bool) -> tuple[str, object, bool]:
    """Returns the key of a call's machine code in `Kernel.compiled`."""
    return os.environ.get("TILECAST_ENGINE", ""), accesses, element_flags


class Kernel:
    """A function on lanes, with the ports through which it reads and writes arrays.

    `body` takes one `Lanes` for each input, at its port's width. It returns one for each output,
    which is cut or zero-extended to fit. Last it returns the flags, either as lanes whose low 8
    bits count or as a list of `Signal`.

    `lane_bits` is the width that most of the work is done in. `group`, a power of two up to 128, is
    the largest `per` or `group_max` size; the kernel runs on whole groups only. `unroll`, a power
    of two, widens the vectors, which hides the latency of a short step in a `fold`.
    """

    def __init__(
        self,
        body: Body,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        lane_bits: int = 32,
        group: int = 1,
        float_route: FloatRoute | None = None,
        unroll: int = 1,
    ) -> None:
        self.body = body
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.lane_bits = lane_bits
        self.group = max(group, *(port.per for port in self.inputs + self.outputs))
        self.float_route = float_route
        self.unroll = unroll
        self.folds = any(isinstance(port, Steps) for port in self.inputs)
        if self.folds and self.group > 1:
            raise ValueError("a kernel with steps cannot have groups")
        # Machine code lives here, so that it is freed when a bounded cache drops the kernel.
        self.compiled: dict[object, Executable] = {}
        self.walks: dict[object, Any] = {}  # a fold's recent jobs, by the operands' shapes
        self.interpreted_work = 0

    def lanes(self, register_bits: int, lane_bits: int | None = None) -> int:
        """Returns the lanes of a vector.

        Two registers for each value keep the CPU busy, and rarely spill.
        """
        bits = max(lane_bits or self.lane_bits, 16)
        return max(2 * register_bits // bits, 16, self.group) * self.unroll

    @property
    def most_lanes(self) -> int:
        """The most lanes that a vector of this kernel has, on any CPU and in either body."""
        return max(
            self.lanes(512), self.lanes(512, self.float_route and self.float_route.lane_bits)
        )

    def steps(self, inputs: Sequence[Any]) -> int:
        """Returns the most steps that a lane takes through any of these inputs."""
        pairs = zip(inputs, self.inputs, strict=True)
        counts = (math.prod(x.shape[: len(p.lengths)]) for x, p in pairs if isinstance(p, Steps))
        return max([1, *counts])

    def output_ports(self, element_flags: bool) -> tuple[Port, ...]:
        return (*self.outputs, Port(8)) if element_flags else self.outputs


class Run(NamedTuple):
    """A run of a kernel that has one output."""

    kernel: Kernel
    inputs: Sequence[Operand]
    output: Words
