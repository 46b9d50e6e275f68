"""A sum along an axis: the order of its additions, and the type that each is rounded to."""

from dataclasses import dataclass

from tilecast._support.arguments import choose, get_whole_number
from tilecast._support.floors import StrEnum, cached_property
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat, FloatFormat, Format, FormatLike, get_format
from tilecast.plans.arithmetic import arithmetic_format
from tilecast.plans.conversion import Conversion, resolve_conversion

VECTOR_BITS = 2048  # of an Ascend vector instruction
SPECIAL_SHAPES = ((64, 128), (32, 256), (16, 512), (8, 1024))  # of A2/A3's TROWSUM
_MOST_EXACT_TERMS = 1 << 30


class Order(StrEnum):
    """The orders in exact/sums.py. Those that name a chip are from PTO's tile library."""

    SEQUENTIAL = "sequential"
    PAIRWISE = "pairwise"
    EXACT = "exact"
    LANE_BY_LANE = "lane-by-lane"
    ROW_950 = "950-row"
    COLUMN_950 = "950-column"
    BINARY_950 = "950-binary"
    ROW_A2 = "a2-row"
    SPECIAL_A2 = "a2-special"
    COLUMN_A2 = "a2-column"
    BINARY_A2 = "a2-binary"


def get_order(order: object) -> Order:
    return choose(order, {each.value: each for each in Order}, "order")


@dataclass(frozen=True)
class Adder:
    """The type and the rounding of every addition in a sum."""

    format: Format
    rounding: Rounding = Rounding.RNE
    saturate: bool = False  # as a conversion does, which is also Ascend's way

    def __post_init__(self) -> None:
        if self.saturate and self.format.is_integer:
            raise ArgumentError(f"a saturating sum of {self.format} is not modelled; it wraps")

    def conversion(self, source: Format, fmt: Format) -> Conversion:
        """Returns the conversion of a term to the adder's format, or of a sum from it."""
        return resolve_conversion(source, fmt, self.rounding, self.saturate)

    @cached_property
    def identity(self) -> int:
        """The code of the zero whose addition changes nothing, not even a zero (IEEE 754, 6.3)."""
        fmt = self.format
        is_negative = fmt.descriptor.has_signed_zero and self.rounding is not Rounding.RTM
        return 1 << fmt.sign_bit if isinstance(fmt, FloatFormat) and is_negative else 0


@dataclass(frozen=True)
class Summation:
    source: Format
    destination: Format
    axis: int | None
    order: Order
    adder: Adder
    keepdims: bool = False

    @property
    def accumulator(self) -> Format:
        return self.adder.format

    @property
    def saturate(self) -> bool:
        return self.adder.saturate

    @property
    def rounding(self) -> Rounding:
        return self.adder.rounding

    @property
    def vector_lanes(self) -> int:
        return VECTOR_BITS >> (self.accumulator.bits - 1).bit_length()

    def summed_axes(self, shape: tuple[int, ...]) -> range:
        if self.axis is None:
            return range(len(shape))
        if not shape:
            raise ArgumentError("a sum runs along an axis, and a 0-d array has none; pass [value]")
        axis = get_whole_number(self.axis, "axis", -len(shape), len(shape) - 1) % len(shape)
        return range(axis, axis + 1)

    def result_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        axes = self.summed_axes(shape)
        return shape[: axes.start] + (1,) * (len(axes) * self.keepdims) + shape[axes.stop :]

    def check_length(self, terms: int) -> None:
        lengths = [columns for _, columns in SPECIAL_SHAPES]
        if self.order is Order.EXACT and terms > _MOST_EXACT_TERMS:
            raise ArgumentError(f"an exact sum takes up to 2**30 terms, not {terms:,}")
        if self.order is Order.SPECIAL_A2 and terms not in lengths:
            raise ArgumentError(
                f"the order {self.order} takes 128, 256, 512 or 1024 terms, not {terms}"
            )


def resolve_sum(
    source: Format,
    format: FormatLike = None,
    *,
    order: Order,
    accumulator: Format | None,
    rounding: Rounding,
    saturate: bool,
) -> Summation:
    destination = source if format is None else get_format(format)
    if accumulator is None:
        widens = order is Order.EXACT or _holds(destination, source)
        accumulator = destination if widens else source
    formats = source, arithmetic_format(accumulator), destination
    if not (all(x.is_integer for x in formats) or all(isinstance(x, FloatFormat) for x in formats)):
        raise ArgumentError(
            "a sum's terms, accumulator and result must be all floats or all integers, not "
            f"{source}, {accumulator} and {destination}; convert the terms first"
        )
    return Summation(source, destination, -1, order, Adder(accumulator, rounding, saturate))


def _holds(wide: Format, narrow: Format) -> bool:
    """Whether `wide` has the range and the precision of `narrow`."""
    if isinstance(wide, BinaryFormat) and isinstance(narrow, FloatFormat):
        return wide.precision >= narrow.precision and wide.max_exponent >= narrow.max_exponent
    return wide.is_integer and wide.bits >= narrow.bits
