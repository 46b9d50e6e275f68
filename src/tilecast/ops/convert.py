"""Conversion between any two element types."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np

from tilecast._support.arguments import get_switch
from tilecast._support.guesses import refuse_call
from tilecast.array import Array
from tilecast.control import (
    Profile,
    RoundingLike,
    SpecialRounding,
    get_profile,
    get_seed,
    parse_rounding,
)
from tilecast.engine import Counter, Operand
from tilecast.formats import Codes, FormatLike
from tilecast.kernels.convert import conversion_kernel
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import valid_codes
from tilecast.ops.operation import Operation
from tilecast.ops.options import ROUNDING, SATURATE, Option
from tilecast.ops.prepared import Call, PreparedCall
from tilecast.plans.conversion import Conversion, resolve_conversion

_WHOLE = Counter()

PROFILE = Option(
    "profile",
    get_profile,
    "pto",
    "Whose rules apply: pto, ocp or ascend.",
    "NAME",
    lambda profile: f"profile {profile.name}",
)
CONVERT = Operation(
    "convert",
    ("x",),
    (replace(ROUNDING, parse=parse_rounding), SATURATE, PROFILE),
    resolve_conversion,
    conversion_kernel,
    "tilecast.exact.conversion:convert",
    takes_format=True,
)


def convert(
    x: Values,
    format: FormatLike,
    *misplaced: NoReturn,
    rounding: RoundingLike = None,
    saturate: bool = False,
    profile: Profile | str = "pto",
    element_flags: bool = False,
    out: Any = None,
    seed: int | None = None,
    **unknown: NoReturn,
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
    if misplaced or unknown:
        refuse_call(convert, misplaced, unknown)
    return _PREPARED.enter(x, format, rounding, saturate, profile, element_flags, out, seed)


def _bind_arguments(x: Values, format: FormatLike, *arguments: Any) -> Call | Array:
    options, (element_flags, out, seed) = arguments[:3], arguments[3:]
    if type(x) is not np.ndarray and "dask.array" in sys.modules:
        from tilecast.ops import dask

        if dask.is_lazy(x):
            run = partial(_convert_chunk, format, options, seed, element_flags)
            return cast(Array, dask.map_chunks(run, x, out, needs_index=seed is not None))
    return _bind(format, options, seed, element_flags, x, out=out)


_PREPARED = PreparedCall(_bind_arguments)


def _convert_chunk(*arguments: Any, **keywords: Any) -> Array:
    return _bind(*arguments, **keywords).run()


def _bind(
    format: FormatLike,
    options: tuple[Any, ...],
    seed: int | None,
    element_flags: bool,
    x: Values,
    index: Counter | Codes = _WHOLE,
    out: Any = None,
) -> Call:
    array = asarray(x)
    conversion, kernel = CONVERT.prepare(array.format, format, *options)
    operands: list[Operand] = [valid_codes(array)]
    if seed is not None or conversion.rounding is SpecialRounding.STOCHASTIC:
        operands += get_seed(seed, conversion.rounding), index
    each = get_switch(element_flags, "element_flags")
    return Call(kernel, operands, conversion.destination, each, out, direct=1)


def convert_at(array: Array, conversion: Conversion, seed: int | None, first: int) -> Array:
    """Converts the part of a larger array that starts at element `first`.

    Stochastic rounding gives the same codes as for the whole array.
    """
    options = conversion.rounding, conversion.saturate, conversion.profile
    return _convert_chunk(conversion.destination, options, seed, False, array, Counter(first))
