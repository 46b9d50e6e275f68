"""Matrix post-processing (B.FPATR) of one accumulator element.

Source: PTO v0.58.3, asl/arch/profile/matrix-postprocess.asl and matrix-quantization.asl.
"""

from fractions import Fraction

from tilecast._support.arguments import choose, get_switch, get_whole_number
from tilecast.control import Flags, Rounding, RoundingLike, get_rounding, parse_rounding
from tilecast.errors import ArgumentError
from tilecast.exact.conversion import fit
from tilecast.exact.floats import product_to_float
from tilecast.exact.values import OVERFLOW, Kind, Result, Value, decode, round_to_integer
from tilecast.formats import FloatFormat, FormatLike, IntegerFormat, get_format
from tilecast.formats.catalog import S16, TF32
from tilecast.plans.prequant import PREQUANT_MODES, RELU_NAMES, PreQuantMode


def postprocess(
    code: int,
    source: FormatLike,
    mode: PreQuantMode | int | str,
    *,
    quant_word: int = 0,
    relu: int | str = 0,
    relu_word: int = 0,
    rounding: RoundingLike = None,
    saturate: bool = False,
) -> Result:
    """The code and flags that `tilecast.pto.postprocess` must give. It refuses the same inputs.

    In a per-column mode, the words are those of the element's column.
    """
    modes = {key: x for x in PREQUANT_MODES for key in (x.name, str(x.code))}
    found = mode if isinstance(mode, PreQuantMode) else choose(str(mode), modes, "PreQuant mode")
    source = get_format(source)
    if source not in found.sources:
        raise ArgumentError(f"no PreQuant mode {mode!r} takes {source} accumulators")
    relus = {key: code for code, name in enumerate(RELU_NAMES) for key in (name, str(code))}
    relu = choose(str(int(relu) if isinstance(relu, bool) else relu), relus, "ReLU mode")
    quant_word = get_whole_number(quant_word, "quant_word", 0)
    relu_word = get_whole_number(relu_word, "relu_word", 0)
    if not _is_legal_word(quant_word, found):
        raise ArgumentError(f"{quant_word:#x} is not a legal word of {found}")
    if relu_word and not (relu >= 2 and _is_positive_normal(relu_word)):
        raise ArgumentError(f"{relu_word:#x} is not a legal word of the ReLU mode {relu}")
    if found.fixed_rounding and parse_rounding(rounding):
        raise ArgumentError(f"{found} takes no rounding")
    if get_switch(saturate, "saturate") and not found.may_saturate:
        raise ArgumentError(f"{found} takes no saturation")

    x = decode(code, source)
    if found.destination is None and relu == 0:
        return Result(int(code))
    if found.parameter == "shift":
        shifted = int(x.signed) >> (_field(quant_word, 32, 4) + 1)
        in_range = S16.min <= shifted <= S16.max
        return Result(fit(shifted, S16, saturate=True), Flags.NONE if in_range else OVERFLOW)

    if x.negative and relu != 0:
        multiplier = Fraction(0) if relu == 1 else _fp19(relu_word)
    else:
        multiplier = _fp19(_field(quant_word, 13, 19)) if found.parameter else Fraction(1)
    product = x._replace(magnitude=x.magnitude * multiplier) if multiplier else Value(False)

    fmt, direction = found.destination or source, found.fixed_rounding or get_rounding(rounding)
    if isinstance(fmt, FloatFormat):
        return product_to_float(product, fmt, direction, saturate)
    assert isinstance(fmt, IntegerFormat)
    return _to_integer(product, fmt, quant_word, found.offset_bits, direction, saturate)


def _is_legal_word(word: int, mode: PreQuantMode) -> bool:
    if mode.parameter is None:
        return word == 0
    if mode.parameter == "shift":
        return word == _field(word, 32, 4) << 32
    scale, offset = _field(word, 13, 19), _field(word, 37, mode.offset_bits)
    return word == scale << 13 | offset << 37 and _is_positive_normal(scale)


def _is_positive_normal(fp19: int) -> bool:
    return 1 <= fp19 >> 10 <= 254


def _field(word: int, lowest: int, width: int) -> int:
    return (word >> lowest) % (1 << width)


def _fp19(code: int) -> Fraction:
    return TF32.value(code << 13)


def _to_integer(
    product: Value, fmt: IntegerFormat, word: int, offset_bits: int, mode: Rounding, saturate: bool
) -> Result:
    if product.kind is not Kind.FINITE:
        if not saturate:
            return Result(fmt.min_code, Flags.NV)
        if product.is_nan:
            return Result(0, Flags.NV)
        return Result(fmt.min_code if product.negative else fmt.max_code, OVERFLOW)

    total = round_to_integer(product.signed, mode)
    flags = Flags.NONE if total == product.signed else Flags.NX
    if offset_bits:
        half = 1 << (offset_bits - 1)
        if not -half <= total < half:
            total, flags = min(max(total, -half), half - 1), OVERFLOW
        offset = _field(word, 37, offset_bits)
        total += offset if offset < half else offset - 2 * half
    return Result(fit(total, fmt, saturate), flags if fmt.min <= total <= fmt.max else OVERFLOW)
