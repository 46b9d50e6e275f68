"""Conversion between any two element types."""

import sys
from functools import lru_cache
from typing import Any, cast

import numpy as np

from tilecast.array import Array
from tilecast.control import Profile, RoundingLike, SpecialRounding, get_seed, get_switch
from tilecast.engine import Counter, Kernel, Operand
from tilecast.formats import Codes, Format, FormatLike
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import conversion_kernel
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import apply, valid_codes
from tilecast.plans.conversion import Conversion, resolve_conversion


def convert(
    x: Values,
    format: FormatLike,
    *,
    rounding: RoundingLike = None,
    saturate: bool = False,
    profile: Profile | str = "pto",
    element_flags: bool = False,
    out: Any = None,
    seed: int | None = None,
) -> Array:
    """Converts `x` to `format`, rounding each exact value once.

    A Dask array stays lazy: the result then has `compute()`, which gives the Array.

    Args:
        rounding: A `Rounding` or its name. By default float to integer is RTZ and all else RNE.
            "stochastic" rounds away from zero with the probability of the lost fraction.
        saturate: Clamp to the largest finite value instead of overflowing or wrapping.
        profile: "pto", "ocp" (a NaN survives saturation) or "ascend".
        element_flags: Also return the flags of each element.
        out: Where to write: an Array, or an array or tensor of the result's dtype or of its
            unsigned codes. It may overlap `x`.
        seed: For stochastic rounding. Each element's result depends on this, on its value and
            on its index in C order, and on nothing else.
    """
    if type(x) is not np.ndarray and "dask.array" in sys.modules:
        from tilecast.ops import dask as lazy

        if lazy.is_lazy(x):
            options = {"rounding": rounding, "saturate": saturate, "profile": profile, "seed": seed}
            result = lazy.convert_lazily(x, format, out, element_flags=element_flags, **options)
            return cast(Array, result)
    array = asarray(x)
    request = (array.format, format, rounding, saturate, profile, element_flags)
    try:
        kernel, conversion = _cached_plan(*request)
    except TypeError:  # if an argument was unhashable, this says what is wrong with it
        kernel, conversion = _plan(*request)
    operands: list[Operand] = [valid_codes(array)]
    if seed is not None or len(kernel.inputs) > 1:
        operands += get_seed(seed, conversion.rounding), Counter()
    return apply(kernel, operands, conversion.destination, element_flags, out)


def convert_at(
    array: Array,
    conversion: Conversion,
    seed: int | None,
    index: Counter | Codes,
    element_flags: bool = False,
) -> Array:
    """Converts a part of a larger array to what it would be in the whole.

    `index` is `Counter(first)` for a run in C order, or else the uint64 index of each element.
    """
    operands: list[Operand] = [valid_codes(array)]
    checked_seed = get_seed(seed, conversion.rounding)
    if conversion.rounding is SpecialRounding.STOCHASTIC:
        operands += checked_seed, index
    return apply(conversion_kernel(conversion), operands, conversion.destination, element_flags)


def _plan(
    source: Format,
    destination: FormatLike,
    rounding: RoundingLike,
    saturate: bool,
    profile: Profile | str,
    element_flags: bool,
) -> tuple[Kernel, Conversion]:
    conversion = resolve_conversion(source, destination, rounding, saturate, profile)
    get_switch(element_flags, "element_flags")
    return conversion_kernel(conversion), conversion


_cached_plan = lru_cache(maxsize=CACHED_KERNELS, typed=True)(_plan)
