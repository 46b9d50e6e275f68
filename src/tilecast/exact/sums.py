"""The sum of a list of codes, in each order.

The devices' orders are from hw-native-sys/pto-isa, include/pto/npu. Each rule names its source.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from tilecast._support.arguments import get_switch
from tilecast.control import Flags, Rounding, RoundingLike, get_rounding
from tilecast.exact import arithmetic
from tilecast.exact.conversion import convert_value
from tilecast.exact.floats import code_of
from tilecast.exact.values import Kind, Result, Value, decode
from tilecast.formats import FloatFormat, Format, FormatLike, get_format
from tilecast.formats.base import one_code
from tilecast.plans.sums import Order, Summation, get_order, resolve_sum

Add = Callable[[int, int], int]
Vector = list[int]


def sum(
    codes: Iterable[int],
    source: FormatLike,
    format: FormatLike = None,
    *,
    order: str = "sequential",
    accumulator: FormatLike = None,
    rounding: RoundingLike = None,
    saturate: bool = False,
) -> Result:
    """One sum of `tilecast.sum`, from the codes of its terms."""
    plan = resolve_sum(
        get_format(source),
        format,
        order=get_order(order),
        accumulator=None if accumulator is None else get_format(accumulator),
        rounding=get_rounding(rounding),
        saturate=get_switch(saturate, "saturate"),
    )
    return summed(codes, plan)


def summed(codes: Iterable[int], plan: Summation) -> Result:
    terms, fmt, mode = list(map(one_code, codes)), plan.accumulator, plan.rounding
    plan.check_length(len(terms))
    flags = Flags.NONE

    def rounded(value: Value, source: Format = fmt, to: Format = fmt) -> int:
        nonlocal flags
        code, raised = convert_value(value, plan.adder.conversion(source, to))
        flags |= raised
        return code

    def cast(code: int, source: Format, to: Format) -> int:
        value = decode(code, source)
        return code if source == to else rounded(value, source, to)

    def add(a: int, b: int) -> int:
        return rounded(arithmetic.total(decode(a, fmt), decode(b, fmt), mode))

    if not terms:
        return Result(0)
    if plan.order is Order.EXACT and isinstance(fmt, FloatFormat):
        values = (decode(code, plan.source) for code in terms)
        total = rounded(_true_sum(list(values), mode))
    else:
        total = _in_order([cast(code, plan.source, fmt) for code in terms], add, plan)
    return Result(cast(total, fmt, plan.destination), flags)


def _true_sum(values: list[Value], mode: Rounding) -> Value:
    """Adds without rounding. A quiet NaN comes last, so that it hides no invalid operation."""
    ordered = sorted(values, key=lambda value: value.kind is Kind.QUIET_NAN)
    return reduce(lambda x, y: arithmetic.total(x, y, mode), ordered)


def _in_order(terms: list[int], add: Add, plan: Summation) -> int:
    lanes = plan.vector_lanes
    match plan.order:
        case Order.PAIRWISE:  # a term that has no neighbour waits for the next round
            return _tree(terms, add, 1 << max(len(terms) - 1, 1).bit_length(), _neutral(plan))
        case Order.LANE_BY_LANE:  # fitted to a dump of Ascend C's SoftMax on a 310B
            return _tree([reduce(add, terms[lane::lanes], 0) for lane in range(lanes)], add, lanes)
        case Order.ROW_950:  # a5/TRowReduce.hpp
            return reduce(add, (_tree(run, add, lanes) for run in _cut(terms, lanes)), 0)
        case Order.ROW_A2:
            return _tree(_one_vector(_cut(terms, lanes), add, lanes), add, lanes)
        case Order.SPECIAL_A2:
            return _special(terms, add)
        case Order.COLUMN_950:  # a5/TColReduceOps.hpp
            return reduce(add, (reduce(add, pair) for pair in _cut(terms[1:], 2)), terms[0])
        case Order.COLUMN_A2:  # a2a3/TColSum.hpp
            return reduce(add, terms)
        case Order.BINARY_950 | Order.BINARY_A2:  # TColSum.hpp of each
            on_950, rows = plan.order is Order.BINARY_950, [[term] for term in terms]
            if on_950 and len(rows) == 1:
                return add(terms[0], 0)
            while len(rows) > 1:
                rows = _pair(rows, add, leftover_to=-1 if on_950 else 0)
            return rows[0][0]
    return reduce(add, terms, 0)  # PTO's reduction.asl


def _neutral(plan: Summation) -> int:
    """Returns the code of the zero that leaves every value unchanged when added."""
    fmt = plan.accumulator
    negative = plan.rounding is not Rounding.RTM
    return code_of(0, negative, fmt) if isinstance(fmt, FloatFormat) else 0


def _tree(terms: list[int], add: Add, lanes: int, absent: int = 0) -> int:
    """Models one reducing instruction, which adds neighbours round after round.

    A masked lane counts as +0.
    """
    terms = terms + [absent] * (lanes - len(terms))
    while len(terms) > 1:
        terms = [add(a, b) for a, b in _cut(terms, 2)]
    return terms[0]


def _one_vector(vectors: list[Vector], add: Add, lanes: int) -> Vector:
    """Adds vectors lane by lane until one is left, as a2a3/TRowSum.hpp and TRowReduceOps.hpp do."""
    if len(vectors) == 1:
        return vectors[0]
    tail = vectors.pop() if len(vectors[-1]) < lanes else []
    if len(vectors) > 1:
        vectors = _pair(vectors, add, leftover_to=0)
    vectors[0][: len(tail)] = map(add, vectors[0], tail)
    while len(vectors) > 1:
        vectors = _pair(vectors, add, leftover_to=-1)
    return vectors[0]


def _special(terms: list[int], add: Add) -> int:
    """Follows a2a3/TRowReduceOps.hpp. G sums each block of 8, and P adds neighbouring blocks."""
    for step in {128: "GPG", 256: "GPPG", 512: "GGG", 1024: "GGPG"}[len(terms)]:
        blocks = _cut(terms, 8)
        if step == "G":
            terms = [_tree(block, add, 8) for block in blocks]
        else:
            terms = [term for block in _pair(blocks, add, 0) for term in block]
    return terms[0]


def _pair(vectors: list[Vector], add: Add, leftover_to: int) -> list[Vector]:
    sums = [list(map(add, a, b)) for a, b in zip(vectors[::2], vectors[1::2], strict=False)]
    if len(vectors) % 2:
        sums[leftover_to] = list(map(add, sums[leftover_to], vectors[-1]))
    return sums


def _cut(terms: Sequence[int], size: int) -> list[Vector]:
    return [list(terms[start : start + size]) for start in range(0, len(terms), size)]
