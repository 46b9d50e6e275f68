"""How a matrix unit adds its products: the block model, and the chips that follow it.

Source: Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores" (doi 10.1145/3830409), and
the results that they recorded on each chip. The models of Ascend's Cube are those of the vendor's
own goldens, in hw-native-sys/pypto-lib: hc_pre.py of deepseek_v4_flash_mtp for A2/A3, and
qkv_proj_rope.py of deepseek_v4_pro for the 950.
"""

from dataclasses import MISSING, dataclass, fields
from typing import Any, NamedTuple

from tilecast._support.arguments import (
    alternatives,
    choose,
    get_whole_number,
    parse_integer,
    plain_name,
)
from tilecast._support.floors import StrEnum
from tilecast.control import Rounding, RoundingLike, get_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat, FloatFormat, FormatLike, get_format
from tilecast.formats.blocks import find_block_format
from tilecast.formats.catalog import BF16, E4M3, E5M2, FP16, FP32, TF32

# Together they keep a block's sum within 64 bits.
LONGEST_BLOCK = 1024
MOST_FRACTION_BITS = 48


class Ideal(StrEnum):
    """The accumulations that do not model a chip."""

    EXACT = "exact"
    PTO = "pto"


class Place(StrEnum):
    """Where the running sum, which starts as c, is added to the products."""

    BLOCK = "block"
    AFTER = "after"
    LAST = "last"


@dataclass(frozen=True, repr=False)
class Accumulation:
    """A unit that aligns a block of products to the largest exponent, cuts them, and adds them.

    `matmul` also accepts the text that `str` gives for it.

    Args:
        block: How many products are added at once.
        fraction_bits: How many bits each term keeps below the block's largest exponent.
        rounding: How a block's sum is rounded. By default FP32 truncates, and FP16 takes RNE.
        alignment: How a term loses its lower bits.
        c: With "block", the running sum is a term of each block. With "after", each block is
            summed alone and then added to it. With "last", blocks are chained from zero, and c is
            added at the end. Those additions are IEEE 754's, to nearest even.
        sum_bits: The fraction bits that a block's sum keeps, if fewer than the accumulator has.
        floor: The least value of a block's largest exponent.
        interleave: Share each 2 * block products between two chained blocks, which take this
            many in turn.
        operands: A float type to which the unit first converts its operands.
    """

    block: int
    fraction_bits: int
    rounding: RoundingLike = None
    alignment: RoundingLike = Rounding.RTZ
    c: str = Place.BLOCK
    sum_bits: int | None = None
    floor: int | None = None
    interleave: int | None = None
    operands: FormatLike | None = None

    def __post_init__(self) -> None:
        def check(name: str, parse: Any, *arguments: Any, optional: bool = True) -> None:
            value = getattr(self, name)
            if value is not None or not optional:
                object.__setattr__(self, name, parse(value, *arguments))

        check("block", get_whole_number, "block", 1, LONGEST_BLOCK, optional=False)
        bits = "fraction_bits"
        check(bits, get_whole_number, bits, 1, MOST_FRACTION_BITS, optional=False)
        check("rounding", get_rounding)
        check("alignment", get_rounding, Rounding.RTZ, optional=False)
        check("c", choose, {place.value: place for place in Place}, "place of c", optional=False)
        check("sum_bits", get_whole_number, "sum_bits", 1, FP32.fraction_bits)
        check("floor", get_whole_number, "floor", -2048, 2048)
        check("interleave", get_whole_number, "interleave", 1, self.block)
        check("operands", float_format, "operands")
        if self.block % (self.interleave or 1):
            raise ArgumentError(f"interleave={self.interleave} must divide block={self.block}")

    @classmethod
    def of(cls, chip: str, format: FormatLike, accumulator: FormatLike = "fp32") -> "Accumulation":
        """Returns the rule by which `chip` multiplies operands of `format`."""
        return _preset(choose(chip, CHIPS, "chip"), format, accumulator)

    def __str__(self) -> str:
        return ",".join(f"{name}={str(value).lower()}" for name, value in self._stated().items())

    def __repr__(self) -> str:
        shown = (
            f"{name}={value if isinstance(value, int) else repr(str(value).lower())}"
            for name, value in self._stated().items()
        )
        return f"Accumulation({', '.join(shown)})"

    def _stated(self) -> dict[str, Any]:
        return {
            x.name: value for x in fields(self) if (value := getattr(self, x.name)) != x.default
        }


class Chip(NamedTuple):
    name: str
    blocks: dict[FloatFormat, int]  # by the operands' type
    fraction_bits: int
    floors: tuple[int | None, int | None] = None, None  # with an FP32 and with an FP16 accumulator
    # With these accumulators, the recordings show that FP8 operands go through the FP16 unit.
    fp8_as_fp16: tuple[FloatFormat, ...] = ()
    cube_of: str = ""  # the Ascend device, if this is the vendor's model of its Cube

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)


_FP8 = (E4M3, E5M2)
_FP8_FRACTION_BITS = 13
_AMPERE: dict[FloatFormat, int] = {FP16: 8, BF16: 8, TF32: 4}
_HOPPER: dict[FloatFormat, int] = {FP16: 16, BF16: 16, TF32: 8, E4M3: 32, E5M2: 32}
CHIPS = {
    chip.name: chip
    for chip in (
        Chip("v100", {FP16: 4}, 23, (None, -19)),
        Chip("a100", _AMPERE, 24, (-132, -20)),
        Chip("ada", _AMPERE | {E4M3: 16, E5M2: 16}, 24, (-132, -20)),
        Chip("h100", _HOPPER, 25, (-133, -21), (FP16,)),
        Chip("b200", _HOPPER, 25, (-133, -21), (FP16, FP32)),
        # The vendor sums each block in FP64, so these keep as many bits as a block model can.
        Chip("a2-cube", {FP32: 4}, MOST_FRACTION_BITS, cube_of="A2/A3"),
        Chip("950-cube", {BF16: 16}, MOST_FRACTION_BITS, cube_of="the 950"),
    )
}


def _cube_preset(chip: Chip, operands: FormatLike, accumulator: FormatLike) -> Accumulation:
    ((modelled, block),) = chip.blocks.items()
    given, kept_in = find_block_format(operands) or get_format(operands), get_format(accumulator)
    if (given, kept_in) != (modelled, FP32):
        raise ArgumentError(
            f"{chip} is the vendor's model for {modelled} operands summed in FP32, and says "
            f"nothing of {given} summed in {kept_in}; to find how your device adds those, run the "
            "probe that `tilecast generate --op matmul --probe` writes"
        )
    return Accumulation(block, chip.fraction_bits, Rounding.RNE)


def _preset(chip: Chip, operands: FormatLike, accumulator: FormatLike) -> Accumulation:
    if chip.cube_of:
        return _cube_preset(chip, operands, accumulator)
    if blocks := find_block_format(operands):
        raise ArgumentError(
            f"no recording confirms how the {chip} multiplies {blocks}; state a rule, such as "
            "Accumulation(block=32, fraction_bits=25)"
        )
    fmt, kept_in = get_format(operands), block_accumulator(accumulator)
    if not isinstance(fmt, FloatFormat) or fmt not in chip.blocks:
        hint = '; operand_format="tf32" rounds it' if fmt == FP32 and TF32 in chip.blocks else ""
        raise ArgumentError(f"the {chip} multiplies {alternatives(chip.blocks)}, not {fmt}{hint}")
    if kept_in == FP16 and fmt in (BF16, TF32):
        raise ArgumentError(f"the {chip} sums products of {fmt} in FP32 only, not in FP16")
    block, bits, floor = chip.blocks[fmt], chip.fraction_bits, chip.floors[kept_in == FP16]
    if fmt not in _FP8:
        return Accumulation(block, bits, floor=floor)
    if kept_in in chip.fp8_as_fp16:
        block = chip.blocks[FP16]
        return Accumulation(block, bits, c=Place.AFTER, floor=floor, interleave=2, operands=FP16)
    sum_bits = _FP8_FRACTION_BITS if kept_in == FP32 else None
    return Accumulation(block, _FP8_FRACTION_BITS, sum_bits=sum_bits, floor=floor)


def get_accumulation(given: object) -> Ideal | Chip | Accumulation:
    """Reads a name, an `Accumulation`, or the text of one."""
    if isinstance(given, Chip | Accumulation):
        return given
    if isinstance(given, str) and "=" in given:
        return _from_text(given)
    names: dict[str, Ideal | Chip] = {**{ideal.value: ideal for ideal in Ideal}, **CHIPS}
    accepted = f"{', '.join(names)}, or an Accumulation such as block=16,fraction_bits=25"
    return choose(given, names, "accumulation", accepted)


def _from_text(text: str) -> Accumulation:
    known = {field.name: field for field in fields(Accumulation)}
    settings: dict[str, Any] = {}
    for item in text.split(","):
        key, _, value = (word.strip() for word in item.partition("="))
        name = choose(plain_name(key), known, "field of an accumulation").name
        if name in settings or not value:
            raise ArgumentError(f"the accumulation {text!r} must give {name} one value")
        number = parse_integer(value)
        settings[name] = value if number is None else number
    missing = [x.name for x in known.values() if x.default is MISSING and x.name not in settings]
    if missing:
        raise ArgumentError(f"the accumulation {text!r} lacks {' and '.join(missing)}")
    return Accumulation(**settings)


def float_format(format: FormatLike, name: str) -> FloatFormat:
    fmt = get_format(format)
    if not isinstance(fmt, FloatFormat):
        raise ArgumentError(f"{name} must be a float type such as FP16, not {fmt}")
    return fmt


def block_accumulator(format: FormatLike) -> BinaryFormat:
    fmt = get_format(format)
    if not isinstance(fmt, BinaryFormat) or fmt not in (FP32, FP16):
        raise ArgumentError(f"a block accumulation keeps its sum in FP32 or FP16, not {fmt}")
    return fmt
