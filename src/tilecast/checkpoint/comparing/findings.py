"""What `explain` finds out about a quantized model, as text and as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tilecast._support.escaping import printable
from tilecast.checkpoint.selection import first_and_count


@dataclass(frozen=True)
class Rerounding:
    """The best that dividing by the stored scales and rounding can do."""

    rounding: str
    quotient: str  # the type that the quotient is rounded to first
    mismatches: int
    strays: int  # elements that are neither neighbour of their quotient


@dataclass(frozen=True)
class Finding:
    """How some tensors were made, or else the nearest that a recipe comes."""

    tensors: tuple[str, ...]
    stored_as: str
    weights: int
    recipe: str | None  # as `convert` takes it; None if no recipe has such scales
    options: Mapping[str, Any]  # all, with the defaults filled in
    mismatches: int  # weights to which the recipe gives another value
    other_scales_share: float
    has_other_tensor_scales: bool  # NVFP4's
    alternatives: tuple[str, ...]  # recipes that do just as well
    shares_tensor_scales: bool  # among the layers that runtimes fuse
    rerounding: Rerounding | None  # where the recipe falls short

    def __str__(self) -> str:
        lines = [f"{first_and_count(self.tensors)}: {self.stored_as}"]
        if self.recipe is not None:
            named = ("preset", "scale_rule", "scale_to", "scale_format", "rounding")
            how = (f"{x.replace('_', ' ')} {self.options[x]}" for x in named if x in self.options)
            outcome = f"gives all {self.weights:,} weights"
            if self.mismatches:
                outcome = f"comes nearest, and misses {self._share(self.mismatches)}"
            lines.append(f"--to {self.recipe} {outcome}: {', '.join(how)}.")
            if self.other_scales_share:
                lines.append(f"{100 * self.other_scales_share:.3g}% of its scales differ.")
        if self.has_other_tensor_scales:
            lines.append("A stored tensor scale is not the largest magnitude over 2688, in FP32.")
        if self.alternatives:
            lines.append(f"These do just as well: {', '.join(self.alternatives)}.")
        if self.shares_tensor_scales:
            lines.append("Fused layers share a tensor scale, as with --target compressed-tensors.")
        if self.rerounding is not None:
            lines.append(self._tell(self.rerounding))
        return "\n  ".join(map(printable, lines))

    def _tell(self, found: Rerounding) -> str:
        way = f"With the stored scales, {found.rounding.upper()} of the {found.quotient} quotient"
        if not found.mismatches:
            return f"{way} gives every element."
        way += f" misses {self._share(found.mismatches)}."
        if found.strays:
            return (
                f"{way} {found.strays:,} are no neighbour of their quotient: the weights were "
                "changed, as calibration does, or this is not their original."
            )
        return f"{way} Each is the other neighbour, as in stochastic or learned rounding."

    def _share(self, count: int) -> str:
        return f"{count:,} of {self.weights:,} weights ({100 * count / self.weights:.3g}%)"


@dataclass(frozen=True)
class Explanation:
    """True if recipes account for the whole model."""

    findings: tuple[Finding, ...]
    changed: tuple[str, ...]  # tensors that are stored as in the original, with other values
    unpaired: Mapping[str, str]  # why each of the other tensors could not be compared

    def __bool__(self) -> bool:
        return not (self.changed or self.unpaired or any(x.mismatches for x in self.findings))

    def __str__(self) -> str:
        parts = list(map(str, self.findings))
        if self.changed:
            parts.append(
                f"{first_and_count(self.changed)}: stored as in the original, with other values. "
                "Smoothing and rotation do that, and so does another original."
            )
        if names := list(self.unpaired):
            parts.append(
                f"{first_and_count(names)}: not compared ({printable(self.unpaired[names[0]])})."
            )
        return "\n\n".join(parts)

    def to_dict(self) -> dict[str, Any]:
        return {"explained": bool(self), **asdict(self)}
