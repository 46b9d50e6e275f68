"""A block quantization request with its names resolved and its defaults filled in."""

import enum
from dataclasses import dataclass

from tilecast._support.arguments import choose, get_whole_number
from tilecast._support.floors import StrEnum
from tilecast.control import (
    Rounding,
    RoundingLike,
    SpecialRounding,
    get_rounding,
    parse_rounding,
)
from tilecast.errors import ArgumentError
from tilecast.formats import BinaryFormat, Format, catalog
from tilecast.formats.blocks import BlockFormat, BlockFormatLike, Family, get_block_format


class ScaleRule(StrEnum):
    """How a block's scale follows from its largest magnitude. docs/quantize.md has the formulas."""

    FLOOR = "floor"
    CEIL = "ceil"
    EVEN = "even"
    RCEIL = "rceil"
    ASCEND = "ascend"
    NEAREST = "nearest"
    REFERENCE = "reference"
    PTO = "pto"
    COMPRESSED_TENSORS = "compressed-tensors"


# The first of each family is its default.
SCALE_RULES = {
    Family.MX: (
        ScaleRule.FLOOR,
        ScaleRule.CEIL,
        ScaleRule.EVEN,
        ScaleRule.RCEIL,
        ScaleRule.ASCEND,
        ScaleRule.COMPRESSED_TENSORS,
    ),
    Family.NVFP4: (ScaleRule.NEAREST, ScaleRule.CEIL),
    Family.HIF4: (ScaleRule.REFERENCE, ScaleRule.PTO),
}


class MxDialect(enum.Enum):
    """Whose MX instruction decides the edge cases."""

    ASCEND = enum.auto()
    PTO = enum.auto()


@dataclass(frozen=True)
class BlockConversion:
    source: BinaryFormat  # what the kernel reads; other inputs are converted to it first
    format: BlockFormat
    block_size: int
    scale_rule: ScaleRule
    rounding: Rounding | SpecialRounding
    device: MxDialect | None = None
    # DynamicMxQuant's dstTypeMax (algorithm 2 only) and maxLowBound, as FP32 codes.
    target_max: int | None = None
    low_bound: int = 0


def resolve_block_conversion(
    source: Format,
    format: BlockFormatLike,
    block_size: int | None = None,
    scale_rule: str | None = None,
    rounding: RoundingLike = None,
) -> BlockConversion:
    fmt = get_block_format(format)
    rule = _get_scale_rule(scale_rule, fmt)
    mode = parse_rounding(rounding)
    if mode is not SpecialRounding.STOCHASTIC:
        mode = get_rounding(mode, Rounding.RNA if rule is ScaleRule.REFERENCE else Rounding.RNE)
    size = get_block_size(block_size, fmt)
    return BlockConversion(_working_format(source, fmt, rule), fmt, size, rule, mode)


def get_block_size(block_size: int | None, fmt: BlockFormat) -> int:
    if block_size is None:
        return fmt.block_size
    size = get_whole_number(block_size, "block_size", 1)
    if fmt.family is Family.HIF4 and size != fmt.block_size:
        raise ArgumentError(f"the block size of {fmt} is always {fmt.block_size}, not {size}")
    return size


def _get_scale_rule(name: object, fmt: BlockFormat) -> ScaleRule:
    rules = SCALE_RULES[fmt.family]
    return rules[0] if name is None else choose(name, {x: x for x in rules}, f"{fmt} scale rule")


def _working_format(source: Format, fmt: BlockFormat, rule: ScaleRule) -> BinaryFormat:
    """Returns the source format if kernels read it, or else the algorithm's own format."""
    if rule is ScaleRule.PTO:
        return catalog.BF16
    if source in (catalog.BF16, catalog.FP16, catalog.FP32):
        assert isinstance(source, BinaryFormat)
        return source
    in_fp32 = fmt.family is not Family.MX or rule is ScaleRule.ASCEND
    return catalog.FP32 if catalog.fits_fp32(source) or in_fp32 else catalog.FP64
