"""The rule of a comparison: which differences are allowed, and how many others."""

import math
import numbers
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import choose, get_switch, get_whole_number
from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Codes, Format, catalog
from tilecast.ops.convert import convert
from tilecast.program.elements import Mask

RESULT_CMP = "pto-resultcmp"
STANDARDS = ("ascend-cast", "ascend-quantize", "ascend-float", RESULT_CMP)

# Ascend's mixed tolerance (opbase, mixed_tolerance_standard.md): atol = rtol, and the error cap.
_MIXED_TOLERANCES: dict[Format, tuple[float, float]] = {
    catalog.FP32: (2**-13, 0.01),
    catalog.HF32: (2**-10, 0.1),
    catalog.FP16: (2**-10, 0.1),
    catalog.BF16: (2**-7, 0.1),
    catalog.E4M3: (2**-3, 1.0),
    catalog.E5M2: (2**-2, 1.0),
}
CAP_ULP = 32

# ResultCmp, the rule of PTO's tile tests (pto-isa, tests/common/test_common.h).
MOST_ZEROED = 1000
_USUAL_EPS = 1e-3
_NEARLY_ZERO = 0x358637BD  # the largest FP32 value that is at most 1e-6
_INFINITY = 0x7F800000


class Bounds(NamedTuple):
    """What the user asked for. `get_rule` checks it."""

    max_ulp: int | None = None
    rtol: float | None = None
    atol: float | None = None
    equal_nan: bool = False
    standard: str | None = None
    mismatch_share: float | str | None = None
    eps: float | None = None
    allow_zeros: bool = False

    @property
    def needs_values(self) -> bool:
        """Whether the verdict can depend on the type, and not on the bits alone."""
        return self._replace(allow_zeros=False) != Bounds()

    @property
    def limits_errors(self) -> bool:
        return (self.max_ulp, self.rtol, self.atol, self.standard) != (None,) * 4


@dataclass(frozen=True)
class Rule:
    """An element must meet every bound that is set. With none, its bits must be equal."""

    max_ulp: int | None = None
    tolerance: tuple[float, float] | None = None  # rtol, atol
    is_enclosed: bool = False
    eps: float | None = None  # of ResultCmp, which then decides alone
    cap: float | None = None  # no error may exceed both this and CAP_ULP
    share: Fraction = Fraction(0)  # of the elements, which may miss the bounds
    equal_nan: bool = False
    equal_zeros: bool = False  # +0 matches -0 even with no bound
    allow_zeros: bool = False  # a dump of nothing but zeros is judged like any other
    standard: str | None = None

    @property
    def is_bitwise(self) -> bool:
        return (self.max_ulp, self.tolerance, self.eps) == (None,) * 3 and not self.is_enclosed

    @property
    def is_lenient(self) -> bool:
        """Whether it can pass a number that is not the golden's."""
        return bool(self.share) or not self.is_bitwise

    def spared(self, size: int) -> int:
        """How many of `size` elements may miss the bounds."""
        if self.eps is None:
            return int(size * self.share)
        from tilecast.ops.arithmetic import multiply

        return int(multiply(_single(size), _single(self.eps)).item())

    def refuses_zeros(self, nonzero_goldens: int, size: int) -> bool:
        """Whether a dump of only zeros fails as never written, whatever the bounds allow."""
        return not self.allow_zeros and 2 * nonzero_goldens > size

    def __str__(self) -> str:
        bounds = ["within the enclosure"] if self.is_enclosed else []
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
        if self.equal_nan:
            text += ", all NaNs equal"
        return f"{self.standard}: {text}" if self.standard else text


def get_rule(fmt: Format | None, bounds: Bounds, is_enclosed: bool = False) -> Rule:
    """The rule for a dump of the type `fmt`. With no type, a standard's bounds are left out."""
    max_ulp, rtol, atol, equal_nan, standard, share, eps, allow_zeros = bounds
    rule = Rule(
        equal_nan=get_switch(equal_nan, "equal_nan"),
        allow_zeros=get_switch(allow_zeros, "allow_zeros"),
    )
    if standard is not None:
        standard = choose(str(standard), {name: name for name in STANDARDS}, "standard")
    if eps is not None and standard != RESULT_CMP:
        raise ArgumentError(f"eps goes with the standard {RESULT_CMP}; else give rtol and atol")
    if standard is not None:
        if is_enclosed or any(bound is not None for bound in (max_ulp, rtol, atol, share)):
            raise ArgumentError(
                "a standard sets its own bounds; drop it, or max_ulp, rtol and atol, the share "
                "and the enclosure"
            )
        return _with_standard(replace(rule, standard=standard), fmt, eps)
    if max_ulp is not None:
        max_ulp = get_whole_number(max_ulp, "max_ulp", 0)
    has_tolerance = rtol is not None or atol is not None
    tolerance = (_get_bound(rtol, "rtol"), _get_bound(atol, "atol")) if has_tolerance else None
    return replace(
        rule, max_ulp=max_ulp, tolerance=tolerance, share=_get_share(share), is_enclosed=is_enclosed
    )


def _get_bound(value: Any, name: str) -> float:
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


def _get_share(value: Any) -> Fraction:
    """Takes the decimal as written: 0.29 of 100 elements is 29, though the double is less."""
    if value is None:
        return Fraction(0)
    text = str(value).strip()
    try:
        share = Fraction(repr(float(text.removesuffix("%")))) / (100 if "%" in text else 1)
    except ValueError:
        share = Fraction(-1)
    if not 0 <= share < 1:
        raise ArgumentError(
            f"mismatch_share must be 0 or more and below 1, such as 0.001 or 0.1%, not {value!r}"
        )
    return share


def _with_standard(rule: Rule, fmt: Format | None, eps: float | None) -> Rule:
    name = rule.standard
    if name == RESULT_CMP:
        eps = _USUAL_EPS if eps is None else _get_bound(eps, "eps")
        if eps >= 1:
            raise ArgumentError(f"eps is also the share that may be wrong, so {eps:g} passes all")
        return replace(rule, eps=eps, equal_nan=True)
    if name == "ascend-cast" or fmt is None:
        return rule
    if name == "ascend-quantize":
        if not fmt.is_integer:
            raise ArgumentError(f"{name} is for integer results; {fmt} takes ascend-cast")
        return replace(rule, max_ulp=1)
    if fmt not in _MIXED_TOLERANCES:
        raise ArgumentError(
            f"{name} has tolerances for {', '.join(map(str, _MIXED_TOLERANCES))}, but none for "
            f"{fmt}; give max_ulp, or rtol and atol"
        )
    tolerance, cap = _MIXED_TOLERANCES[fmt]
    return replace(
        rule, tolerance=(tolerance, tolerance), cap=cap, share=Fraction(1, 100), equal_nan=True
    )


def result_cmp(actual: Array, golden: Array, eps: float) -> tuple[Mask, Mask]:
    """Where ResultCmp finds an error, and where the dump is nearly zero but the golden is not.

    ResultCmp computes in FP32. Our own arithmetic does that here, so that the host's floating-point
    modes change no verdict.
    """
    from tilecast.ops.arithmetic import divide, subtract

    got, wanted = convert(actual, catalog.FP32), convert(golden, catalog.FP32)
    error, limit = subtract(wanted, got), int(_single(eps).codes)
    # Against an infinite golden the relative error is a NaN, which exceeds nothing.
    wrong = _exceeds(error, limit) & _exceeds(divide(error, wanted), limit)
    wrong |= (_magnitude(got) > _INFINITY) != (_magnitude(wanted) > _INFINITY)
    return wrong, (_magnitude(got) <= _NEARLY_ZERO) & _exceeds(wanted, _NEARLY_ZERO)


def _single(number: float) -> Array:
    return convert(np.float64(number), catalog.FP32)


def _magnitude(values: Array) -> Codes:
    return values.codes & 0x7FFFFFFF


def _exceeds(values: Array, limit: int) -> Mask:
    return (_magnitude(values) > limit) & (_magnitude(values) <= _INFINITY)
