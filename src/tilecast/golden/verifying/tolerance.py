"""The rule of a comparison: which differences are allowed, and how many others."""

import math
import numbers
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from tilecast._support.arguments import choose, get_switch, get_whole_number
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format, catalog
from tilecast.golden.verifying import resultcmp

STANDARDS = ("ascend-cast", "ascend-quantize", "ascend-float", resultcmp.NAME)

# Ascend's mixed tolerance (opbase, mixed_tolerance_standard.md): atol = rtol, and the error cap.
_MIXED: dict[Format, tuple[float, float]] = {
    catalog.FP32: (2**-13, 0.01),
    catalog.HF32: (2**-10, 0.1),
    catalog.FP16: (2**-10, 0.1),
    catalog.BF16: (2**-7, 0.1),
    catalog.E4M3: (2**-3, 1.0),
    catalog.E5M2: (2**-2, 1.0),
}
CAP_ULP = 32


@dataclass(frozen=True)
class Rule:
    """With no bound at all, the bits must be equal."""

    max_ulp: int | None = None
    tolerance: tuple[float, float] | None = None  # rtol, atol
    equal_nan: bool = False
    standard: str | None = None
    cap: float | None = None  # if set, no error may pass both this and CAP_ULP
    share: Fraction = Fraction(0)  # of the elements, which may miss the bounds
    is_enclosed: bool = False
    eps: float | None = None  # of ResultCmp, which then decides alone

    @property
    def is_bitwise(self) -> bool:
        return (self.max_ulp, self.tolerance, self.eps) == (None,) * 3 and not self.is_enclosed

    def spared(self, size: int) -> int:
        """How many of so many elements may miss the bounds."""
        return int(size * self.share) if self.eps is None else resultcmp.spared(size, self.eps)

    def __str__(self) -> str:
        bounds = ["within the enclosure"] * self.is_enclosed
        if self.max_ulp is not None:
            bounds.append(f"within {self.max_ulp:,} ulp")
        if self.tolerance:
            rtol, atol = self.tolerance
            bounds.append(f"|error| <= {atol:g} + {rtol:g} * |golden|")
        if self.eps is not None:
            bounds.append(f"absolute or relative error <= {self.eps:g}")
        text = " and ".join(bounds) or "bit for bit"
        if self.share:
            text += f" for {float(100 - 100 * self.share):.10g}%"
        if self.cap is not None:
            text += f", none past both {self.cap:g} and {CAP_ULP} ulp"
        text += ", all NaNs equal" * self.equal_nan
        return f"{self.standard}: {text}" if self.standard else text


class Bounds(NamedTuple):
    """What the user asked for."""

    max_ulp: int | None = None
    rtol: float | None = None
    atol: float | None = None
    equal_nan: bool = False
    standard: str | None = None
    mismatch_share: float | str | None = None
    eps: float | None = None

    @property
    def needs_values(self) -> bool:
        """Whether the verdict can depend on the type, and not on the bits alone."""
        return self != Bounds()

    @property
    def limits_errors(self) -> bool:
        return (self.max_ulp, self.rtol, self.atol, self.standard) != (None,) * 4


def get_rule(fmt: Format | None, bounds: Bounds, is_enclosed: bool = False) -> Rule:
    """With no format, this only checks what holds for every one."""
    max_ulp, rtol, atol, equal_nan, standard, share, eps = bounds
    equal_nan = get_switch(equal_nan, "equal_nan")
    if standard is not None:
        standard = choose(str(standard), {name: name for name in STANDARDS}, "standard")
    if eps is not None and standard != resultcmp.NAME:
        raise ArgumentError(f"eps goes with the standard {resultcmp.NAME}; else give rtol and atol")
    if standard is not None:
        if is_enclosed or any(bound is not None for bound in (max_ulp, rtol, atol, share)):
            raise ArgumentError(
                "a standard sets its own bounds; drop it, or max_ulp, rtol and atol, the share "
                "and the enclosure"
            )
        return _standard_rule(standard, fmt, equal_nan, eps)
    if max_ulp is not None:
        max_ulp = get_whole_number(max_ulp, "max_ulp", 0)
    has_tolerance = rtol is not None or atol is not None
    tolerance = (_bound(rtol, "rtol"), _bound(atol, "atol")) if has_tolerance else None
    return Rule(max_ulp, tolerance, equal_nan, share=_share(share), is_enclosed=is_enclosed)


def _bound(value: Any, name: str) -> float:
    if value is None:
        return 0.0
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a number, not {value!r}")
    try:
        bound = float(value)
    except OverflowError:
        bound = math.inf
    if not 0 <= bound < math.inf:
        raise ArgumentError(f"{name} must be finite and 0 or more, not {bound}")
    return bound


def _share(value: Any) -> Fraction:
    """As the decimal that was written: 0.29 of 100 elements is 29, though the double is less."""
    text = "0" if value is None else str(value).strip()
    try:
        share = Fraction(repr(float(text.removesuffix("%")))) / (100 if "%" in text else 1)
    except ValueError:
        share = Fraction(-1)
    if not 0 <= share < 1:
        raise ArgumentError(
            f"mismatch_share must be 0 or more and below 1, such as 0.001 or 0.1%, not {value!r}"
        )
    return share


def _standard_rule(name: str, fmt: Format | None, equal_nan: bool, eps: float | None) -> Rule:
    if name == resultcmp.NAME:
        eps = resultcmp.USUAL_EPS if eps is None else _bound(eps, "eps")
        if eps >= 1:
            raise ArgumentError(f"eps is also the share that may be wrong, so {eps:g} passes all")
        return Rule(equal_nan=True, standard=name, eps=eps)
    if name == "ascend-cast" or fmt is None:
        return Rule(equal_nan=equal_nan, standard=name)
    if name == "ascend-quantize":
        if not fmt.is_integer:
            raise ArgumentError(f"{name} is for integer results; {fmt} takes ascend-cast")
        return Rule(max_ulp=1, standard=name)
    if fmt not in _MIXED:
        raise ArgumentError(
            f"{name} has tolerances for {', '.join(map(str, _MIXED))}, but none for {fmt}; "
            "give max_ulp, or rtol and atol"
        )
    tolerance, cap = _MIXED[fmt]
    return Rule(None, (tolerance, tolerance), True, name, cap, Fraction(1, 100))
