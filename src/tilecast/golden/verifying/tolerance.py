"""When a difference is allowed."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilecast._support.arguments import choose, get_switch, get_whole_number
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format, catalog

STANDARDS = ("ascend-cast", "ascend-quantize", "ascend-float")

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
    cap: float | None = None  # if set, 1% may miss the tolerance, but not this or CAP_ULP

    @property
    def is_bitwise(self) -> bool:
        return self.max_ulp is None and self.tolerance is None

    def __str__(self) -> str:
        bounds = [] if self.max_ulp is None else [f"within {self.max_ulp:,} ulp"]
        if self.tolerance:
            rtol, atol = self.tolerance
            bounds.append(f"|error| <= {atol:g} + {rtol:g} * |golden|")
        text = " and ".join(bounds) or "bit for bit"
        if self.cap is not None:
            text += f" for 99%, none past both {self.cap:g} and {CAP_ULP} ulp"
        text += ", all NaNs equal" * self.equal_nan
        return f"{self.standard}: {text}" if self.standard else text


class Bounds(NamedTuple):
    """What the user asked for."""

    max_ulp: int | None = None
    rtol: float | None = None
    atol: float | None = None
    equal_nan: bool = False
    standard: str | None = None


def get_rule(fmt: Format, bounds: Bounds) -> Rule:
    max_ulp, rtol, atol, equal_nan, standard = bounds
    equal_nan = get_switch(equal_nan, "equal_nan")
    if standard is not None:
        if any(bound is not None for bound in (max_ulp, rtol, atol)):
            raise ArgumentError(
                "a standard sets its own bounds; drop it, or max_ulp, rtol and atol"
            )
        return _standard_rule(standard, fmt, equal_nan)
    if max_ulp is not None:
        max_ulp = get_whole_number(max_ulp, "max_ulp", 0)
    if rtol is None and atol is None:
        return Rule(max_ulp, None, equal_nan)
    return Rule(max_ulp, (_bound(rtol, "rtol"), _bound(atol, "atol")), equal_nan)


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


def _standard_rule(standard: str, fmt: Format, equal_nan: bool) -> Rule:
    name = choose(str(standard), {name: name for name in STANDARDS}, "standard")
    if name == "ascend-cast":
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
    return Rule(None, (tolerance, tolerance), True, name, cap)
