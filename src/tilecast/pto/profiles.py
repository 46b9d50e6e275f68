"""The three hooks through which the specification lets a profile define the numerics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast._support.arguments import choose
from tilecast.array import Array
from tilecast.errors import ArgumentTypeError
from tilecast.formats import Format
from tilecast.formats.catalog import FP32
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.ops.quantize import dequantize, quantize

Hook = Callable[..., Any]


@dataclass(frozen=True)
class Profile:
    """What the instructions compute. A hook that is left out is that of the profile `pto`.

    Each takes the source's valid region as an Array, and returns an Array of the same shape in the
    destination's type, whose flags go into the status. They are called as:

        convert(x, format, rounding=, saturate=)
        quantize(x, format, multiplier=, zero_point=, rounding=, saturate=)
        dequantize(x, multiplier=, zero_point=, rounding=)

    `rounding` is always a `Rounding`, `multiplier` a 0-d FP32 Array and `zero_point` an int.
    The specification fixes conversion between integers, so `convert` is not asked for that.
    """

    name: str
    convert: Hook = convert
    quantize: Hook = quantize
    dequantize: Hook = dequantize

    def __post_init__(self) -> None:
        for hook in ("convert", "quantize", "dequantize"):
            if not callable(getattr(self, hook)):
                raise ArgumentTypeError(f"the {hook} hook must be a function")


def _pass_bits(x: Array, fmt: Format, addend: int = 0) -> Array:
    """The 64-bit word of each element, plus `addend`, cut to the width of `fmt`."""
    words = (x.to_numpy() if x.format.is_integer else x.codes).astype(np.uint64)
    total = words + np.uint64(addend % (1 << 64))
    return Array((total & np.uint64((1 << fmt.bits) - 1)).astype(fmt.code_dtype), fmt)


def _raw_convert(x: Array, fmt: Format, **_controls: object) -> Array:
    return _pass_bits(x, fmt)


def _raw_quantize(x: Array, fmt: Format, zero_point: int, **_controls: object) -> Array:
    return _pass_bits(x, fmt, zero_point)


def _raw_dequantize(x: Array, zero_point: int, **_controls: object) -> Array:
    return _pass_bits(x, FP32, -zero_point)


_PROFILES = {
    "pto": Profile("pto"),
    "raw": Profile("raw", _raw_convert, _raw_quantize, _raw_dequantize),
}


def get_profile(profile: Profile | str) -> Profile:
    if isinstance(profile, Profile):
        return profile
    accepted = f"{', '.join(_PROFILES)} or a tilecast.pto.Profile with hooks of your own"
    return choose(profile, _PROFILES, "tile profile", accepted)


def checked_result(result: Any, profile: Profile, fmt: Format, shape: tuple[int, ...]) -> Array:
    array = None
    if isinstance(result, Array | np.ndarray):
        array = asarray(result)
        if array.format == fmt and array.shape == shape:
            return array
    got = type(result).__name__ if array is None else f"{array.format} of shape {array.shape}"
    raise ArgumentTypeError(
        f"a hook of the profile {profile.name!r} returned {got}, "
        f"not an Array of {fmt} with the shape {shape}"
    )
