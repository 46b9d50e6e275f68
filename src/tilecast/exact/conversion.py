"""Conversion of one element."""

from tilecast._support.arguments import get_whole_number
from tilecast.control import Profile, RoundingLike, SpecialRounding, get_seed
from tilecast.exact.floats import to_float
from tilecast.exact.hybrid import to_hif8_hybrid
from tilecast.exact.integers import fit, to_integer
from tilecast.exact.scales import to_e8m0, to_exponent_field, to_scale
from tilecast.exact.stochastic import draw, round_stochastically
from tilecast.exact.values import Result, Value, decode
from tilecast.formats import FloatFormat, FormatLike, IntegerFormat, ScaleFormat
from tilecast.plans.conversion import Conversion, resolve_conversion


def convert(
    code: int,
    source: FormatLike,
    destination: FormatLike,
    *,
    rounding: RoundingLike = None,
    saturate: bool = False,
    profile: Profile | str = "pto",
    seed: int | None = None,
    index: int = 0,
) -> Result:
    """The code and flags that `tilecast.convert` must give for one source code.

    Stochastic rounding also looks at the element's `index` in C order.
    """
    conversion = resolve_conversion(source, destination, rounding, saturate, profile)
    value, seed = decode(code, conversion.source), get_seed(seed, conversion.rounding)
    if conversion.rounding is SpecialRounding.STOCHASTIC:
        index = get_whole_number(index, "index", 0, (1 << 64) - 1)
        return round_stochastically(value, conversion, draw(seed, index))
    return convert_value(value, conversion, int(code))


def convert_value(value: Value, conversion: Conversion, code: int = 0) -> Result:
    """Converts an exact value. Only HYBRID needs `code`, the value's encoding in the source type.
    """
    destination, mode = conversion.destination, conversion.rounding
    saturate, profile = conversion.saturate, conversion.profile
    if isinstance(mode, SpecialRounding):
        assert mode is SpecialRounding.HYBRID
        return to_hif8_hybrid(code, conversion.source, saturate, profile)
    if isinstance(destination, IntegerFormat):
        if conversion.source.is_integer:
            return Result(fit(int(value.signed), destination, saturate))
        return to_integer(value, destination, mode, saturate, profile)
    if isinstance(destination, FloatFormat):
        return to_float(value, destination, mode, saturate, profile)
    assert isinstance(destination, ScaleFormat)
    if destination.fraction_bits:
        return to_scale(value, destination, mode, saturate)
    if profile.e8m0_takes_exponent_field:
        return to_exponent_field(value)
    return to_e8m0(value, mode, saturate)
