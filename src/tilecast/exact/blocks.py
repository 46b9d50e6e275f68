"""Quantization of one block, and the value of one of its elements."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from tilecast.control import PTO, Flags, Rounding, RoundingLike, SpecialRounding, get_seed
from tilecast.exact.arithmetic import product
from tilecast.exact.conversion import convert, convert_value, draw, round_stochastically, to_scale
from tilecast.exact.floats import rounded_to, to_float
from tilecast.exact.values import (
    UNDERFLOW,
    Kind,
    Result,
    Value,
    decode,
    finite,
    floor_log2,
    power_of_two,
    round_to_integer,
)
from tilecast.formats import FloatFormat, FormatLike, get_format
from tilecast.formats.blocks import BlockFormat, BlockFormatLike, Family, get_block_format
from tilecast.formats.catalog import BF16, E4M3, E6M2, FP16, FP32, FP64
from tilecast.plans.blocks import (
    BlockConversion,
    MxDialect,
    ScaleRule,
    resolve_block_conversion,
)
from tilecast.plans.conversion import Conversion, resolve_conversion

_ONE = 0x3F800000  # in FP32

# Rounds and saturates the scaled values of a block.
Cast = Callable[[list[Value]], list[Result]]


class BlockResult(NamedTuple):
    elements: list[Result]
    scale: int
    micro8: int = 0
    micro4: int = 0


def block_quantize(
    codes: Sequence[int],
    source: FormatLike,
    format: BlockFormatLike,
    *,
    scale_rule: str | None = None,
    rounding: RoundingLike = None,
    seed: int | None = None,
    indices: Sequence[int] | None = None,
    tensor_scale_code: int = _ONE,
) -> BlockResult:
    """What `tilecast.block_quantize` must give for the source codes of one block.

    Stochastic rounding also looks at `indices`, the elements' places in the array in C order.
    """
    request = resolve_block_conversion(get_format(source), format, None, scale_rule, rounding)
    if get_format(source) != request.source:
        mode = Rounding.RTO if request.source == FP64 else Rounding.RNE
        codes = [convert(code, source, request.source, rounding=mode).code for code in codes]
    seed = get_seed(seed, request.rounding)
    chances = [draw(seed, int(i)) for i in (range(len(codes)) if indices is None else indices)]
    return quantize_block(codes, request, chances, tensor_scale_code)


def quantize_block(
    codes: Sequence[int],
    request: BlockConversion,
    chances: Sequence[Fraction] = (),
    tensor_scale_code: int = _ONE,
) -> BlockResult:
    fmt, values = request.format, [decode(code, request.source) for code in codes]
    to_element = Conversion(FP64, fmt.element, request.rounding, True, PTO)

    def cast(scaled: list[Value]) -> list[Result]:
        if request.rounding is SpecialRounding.STOCHASTIC:
            pairs = zip(scaled, chances, strict=True)
            return [round_stochastically(value, to_element, chance) for value, chance in pairs]
        return [convert_value(value, to_element) for value in scaled]

    if request.device is MxDialect.PTO:
        return _mx_on_pto(values, request, cast)
    if any(value.kind is not Kind.FINITE for value in values):
        return _nan_block(len(values), fmt, element=0)
    if request.device is MxDialect.ASCEND:
        return _mx_on_ascend(values, request, cast)
    match fmt.family:
        case Family.MX:
            scale = _mx_scale(_largest(values), request)
            return BlockResult(cast(_over_e8m0(values, scale, fmt)), scale)
        case Family.NVFP4:
            return _nvfp4(values, FP32.value(tensor_scale_code), request, cast)
        case Family.HIF4:
            return _hif4(values, request, cast)


def block_dequantize(
    element: int,
    scale: int,
    format: BlockFormatLike,
    destination: FormatLike = "fp32",
    *,
    doublings: int = 0,
    tensor_scale_code: int = _ONE,
    rounding: RoundingLike = None,
    saturate: bool = False,
) -> Result:
    """Gives one element of `BlockArray.dequantize`.

    `doublings` is the sum of HiF4's two scale bits.
    """
    fmt = get_block_format(format)
    factor = _times(decode(int(scale), fmt.scale), power_of_two(doublings + fmt.element_exponent))
    if fmt.family is Family.NVFP4:
        factor = rounded_to(product(factor, decode(tensor_scale_code, FP32)), FP32)
    conversion = resolve_conversion(FP64, destination, rounding, saturate, "ocp")
    return convert_value(product(decode(int(element), fmt.element), factor), conversion)


def _nan_block(count: int, fmt: BlockFormat, element: int) -> BlockResult:
    """Returns a block whose scale is NaN, and whose elements all have the code `element`."""
    assert fmt.scale.canonical_nan is not None
    return BlockResult([Result(element, Flags.NV)] * count, fmt.scale.canonical_nan)


def _largest(values: Sequence[Value]) -> Fraction:
    return max(value.magnitude for value in values)


def _times(value: Value, factor: Fraction) -> Value:
    return value._replace(magnitude=value.magnitude * factor)


def _nearest(number: Fraction, fmt: FloatFormat) -> Fraction:
    return rounded_to(finite(number), fmt).magnitude


def _product(value: Value, factor: Fraction, fmt: FloatFormat) -> Value:
    """Multiplies, and rounds to the precision of `fmt` with no limit on the exponent."""
    exact = value.magnitude * factor
    step = power_of_two(floor_log2(exact) - fmt.precision + 1) if exact else 1
    return value._replace(magnitude=Fraction(round_to_integer(exact / step, Rounding.RNE) * step))


def _ceil_log2(number: Fraction) -> int:
    return -floor_log2(1 / number)


def _over_e8m0(values: list[Value], scale: int, fmt: BlockFormat) -> list[Value]:
    return [_times(value, power_of_two(127 - scale - fmt.element_exponent)) for value in values]


def _mx_scale(largest: Fraction, request: BlockConversion) -> int:
    """Returns the E8M0 code of a block's scale.

    FLOOR is OCP MX v1.0, 6.3; CEIL, RCEIL and EVEN are torchao's.
    """
    if largest == 0:
        return 0
    fmt, element = request.format, request.format.element
    limit = element.value(element.max_code) * power_of_two(fmt.element_exponent)
    match request.scale_rule:
        case ScaleRule.CEIL:
            exponent = _ceil_log2(largest) - floor_log2(limit)
        case ScaleRule.RCEIL:
            exponent = _ceil_log2(largest / limit)
        case ScaleRule.EVEN:
            fraction_bits = element.precision - 1 if isinstance(element, FloatFormat) else 6
            step = power_of_two(floor_log2(largest) - fraction_bits)
            rounded = round_to_integer(largest / step, Rounding.RNE) * step
            exponent = floor_log2(rounded) - floor_log2(limit)
        case ScaleRule.COMPRESSED_TENSORS:  # it rounds to one fraction bit for every element type
            step = power_of_two(floor_log2(largest) - 1)
            rounded = round_to_integer(largest / step, Rounding.RNA) * step
            exponent = floor_log2(rounded) - floor_log2(limit)
        case ScaleRule.ASCEND:
            limit = limit if request.target_max is None else FP32.value(request.target_max)
            largest = max(largest, FP32.value(request.low_bound))
            ratio = _nearest(largest * _nearest(1 / limit, FP32), FP32)
            if ratio == 0 or (request.target_max is not None and ratio < power_of_two(-126)):
                return 0
            exponent = _ceil_log2(ratio)
        case _:
            exponent = floor_log2(largest) - floor_log2(limit)
    return min(max(exponent + 127, 0), 254)


def _mx_on_ascend(values: list[Value], request: BlockConversion, cast: Cast) -> BlockResult:
    """Source: hicann/ops-nn, quant/dynamic_mx_quant/op_kernel/arch35/."""
    fmt, source, largest = request.format, request.source, _largest(values)
    scale = _mx_scale(largest, request)
    if request.target_max is not None and request.scale_rule is ScaleRule.FLOOR:
        # Algorithm 2 with a dstTypeMax of 0, 6 or 7.
        mode = Rounding.RTZ if source == FP32 else Rounding.RNE
        half = rounded_to(finite(largest), BF16, mode).magnitude
        limit = FP32.value(request.target_max) or 6
        scale = 0 if half < power_of_two(-125) else _ceil_log2(half / limit) + 127
    if scale == 0 and request.scale_rule is ScaleRule.FLOOR:  # the multiplier is then 0
        zeros = cast([_times(value, Fraction(0)) for value in values])
        flags = [UNDERFLOW if value.magnitude else Flags.NONE for value in values]
        return BlockResult([Result(z.code, f) for z, f in zip(zeros, flags, strict=True)], 0)
    scaled = _over_e8m0(values, scale, fmt)
    held = scaled if source == FP16 else [rounded_to(value, source) for value in scaled]
    pairs = zip(cast(held), cast(scaled), strict=True)
    return BlockResult([Result(stored.code, true.flags) for stored, true in pairs], scale)


def _mx_on_pto(values: list[Value], request: BlockConversion, cast: Cast) -> BlockResult:
    """Source: hw-native-sys/pto-isa, include/pto/npu/a5/TQuant.hpp."""
    fmt = request.format
    if any(value.is_nan for value in values):
        return _nan_block(len(values), fmt, element=0x7F if fmt.element == E4M3 else 7)
    if all(value.kind is Kind.FINITE for value in values):
        scale = _mx_scale(_largest(values), request)
    elif request.scale_rule is ScaleRule.ASCEND:
        scale = 254
    else:
        scale = _mx_scale(power_of_two(128), request)
    return BlockResult(cast(_over_e8m0(values, scale, fmt)), scale)


def _nvfp4(
    values: list[Value], tensor_scale: Fraction, request: BlockConversion, cast: Cast
) -> BlockResult:
    """Follows the steps of torchao's NVFP4 quantizer, each in FP32."""
    wanted = rounded_to(finite(_nearest(_largest(values) / 6, FP32) / tensor_scale), FP32)
    if wanted.kind is Kind.FINITE:
        wanted = finite(max(wanted.magnitude, power_of_two(-6)))
    mode = Rounding.RTP if request.scale_rule is ScaleRule.CEIL else Rounding.RNE
    scale = to_float(wanted, E4M3, mode, True, PTO).code
    multiplier = _nearest(_nearest(1 / tensor_scale, FP32) / E4M3.value(scale), FP32)
    return BlockResult(cast([_product(value, multiplier, FP32) for value in values]), scale)


def _hif4(values: list[Value], request: BlockConversion, cast: Cast) -> BlockResult:
    """Source: global-computing-consortium/HiFloat4; for the rule PTO, pto-isa's a6/TQuant.hpp."""
    register = BF16 if request.scale_rule is ScaleRule.PTO else FP32
    seventh = _nearest(Fraction(1, 7), BF16)
    wanted = _nearest(_nearest(_largest(values) * seventh, register), BF16)
    scale = to_scale(finite(wanted), E6M2, Rounding.RNE, saturate=True).code
    reciprocal = _nearest(1 / E6M2.value(scale), BF16)
    products = [_product(value, reciprocal, register) for value in values]

    per_eight = [_largest(products[i : i + 8]) >= 4 for i in range(0, len(values), 8)]
    per_four = [
        _largest(products[i : i + 4]) >= (4 if per_eight[i // 8] else 2)
        for i in range(0, len(values), 4)
    ]
    scaled = [
        _times(value, power_of_two(-per_eight[i // 8] - per_four[i // 4]))
        for i, value in enumerate(products)
    ]
    micro8, micro4 = (sum(bit << i for i, bit in enumerate(bits)) for bits in (per_eight, per_four))
    return BlockResult(cast(scaled), scale, micro8, micro4)
