"""Conversion between any two element types."""

from functools import lru_cache
from typing import Any

from tilecast.array import Array
from tilecast.control import Profile, RoundingLike, get_switch
from tilecast.conversion import resolve_conversion
from tilecast.engine import Kernel
from tilecast.formats import Format, FormatLike
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import conversion_kernel
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import apply, valid_codes


def convert(
    x: Values,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    saturate: bool = False,
    profile: Profile | str = "pto",
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """Converts `x` to `format`, rounding each exact value once.

    Args:
        rounding: A `Rounding` or its name. By default float to integer is RTZ and all else RNE.
        saturate: Clamp to the largest finite value instead of overflowing or wrapping.
        profile: "pto", "ocp" (a NaN survives saturation) or "ascend".
        element_flags: Also return the flags of each element.
        out: Where to write: an Array, or an array or tensor of the result's dtype or of its
            unsigned codes. It may overlap `x`.
    """
    array = asarray(x)
    request = (array.format, format, rounding, saturate, profile, element_flags)
    try:
        kernel, destination = _cached_plan(*request)
    except TypeError:  # if an argument was unhashable, this says what is wrong with it
        kernel, destination = _plan(*request)
    return apply(kernel, [valid_codes(array)], destination, element_flags, out)


def _plan(
    source: Format,
    destination: FormatLike,
    rounding: RoundingLike,
    saturate: bool,
    profile: Profile | str,
    element_flags: bool,
) -> tuple[Kernel, Format]:
    conversion = resolve_conversion(source, destination, rounding, saturate, profile)
    get_switch(element_flags, "element_flags")
    return conversion_kernel(conversion), conversion.destination


_cached_plan = lru_cache(maxsize=CACHED_KERNELS, typed=True)(_plan)
