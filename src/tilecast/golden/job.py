"""One operation with its inputs and settings, which a cause can change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.arguments import get_switch, get_whole_number
from tilecast.array import Array
from tilecast.control import (
    PTO,
    Profile,
    Rounding,
    RoundingLike,
    SpecialRounding,
    get_profile,
    get_rounding,
    parse_rounding,
)
from tilecast.errors import ArgumentError
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.formats import Format, FormatLike, catalog, get_format
from tilecast.golden.operations.memo import convert, divide, quantize
from tilecast.ops.creation import Values, asarray
from tilecast.ops.quantize import multiplier_codes, zero_point_codes
from tilecast.placement.shapes import Shape
from tilecast.plans.conversion import default_rounding, resolve_conversion
from tilecast.plans.quantization import quantized_format

CONVERT, QUANTIZE, DIVIDE = OPERATIONS = ("convert", "quantize", "divide")
_DIVIDED = (catalog.FP32, catalog.FP16, catalog.BF16)

ONE = Array(np.array(0x3F800000, np.uint32), catalog.FP32)
NO_OFFSET = np.zeros((), np.int16)

Run = Callable[["Job"], Array]
Step = Callable[["Job", Run], Array]  # does its part, and calls `Run` for the rest


@dataclass(frozen=True, eq=False)
class Job:
    """Every array is 0-d, or has the shape of `x`."""

    operation: str
    x: Array
    destination: Format
    rounding: Rounding | SpecialRounding
    saturate: bool = False
    profile: Profile = PTO
    divisor: Array | None = None
    flush_subnormals: bool = False
    algo: str | None = None
    multiplier: Array = field(default_factory=lambda: ONE)
    zero_point: NDArray[np.int16] = field(default_factory=lambda: NO_OFFSET)
    quirks: tuple[tuple[int, str, Step], ...] = ()  # (depth, name, step), the outermost first

    @property
    def source(self) -> Format:
        return self.x.format

    @property
    def inputs(self) -> tuple[Array, ...]:
        return (self.x,) if self.divisor is None else (self.x, self.divisor)

    def but(self, **changes: Any) -> Job:
        return replace(self, **changes)

    def with_inputs(self, change: Callable[[Array], Array]) -> Job:
        return self.but(
            x=change(self.x), divisor=None if self.divisor is None else change(self.divisor)
        )

    def select(self, pick: Callable[[Any], Any]) -> Job:
        """The same job on the elements that `pick` takes out of an array."""

        def part(array: Array) -> Array:
            return Array(pick(array.codes), array.format) if array.ndim else array

        zero_point = pick(self.zero_point) if self.zero_point.ndim else self.zero_point
        return self.with_inputs(part).but(multiplier=part(self.multiplier), zero_point=zero_point)


def run(job: Job) -> Array:
    if job.quirks:
        return Array(job.quirks[0][2](job.but(quirks=job.quirks[1:]), run).codes, job.destination)
    if job.operation == CONVERT:
        return convert(
            job.x,
            job.destination,
            rounding=job.rounding,
            saturate=job.saturate,
            profile=job.profile,
        )
    if job.operation == QUANTIZE:
        return quantize(
            job.x,
            job.destination,
            multiplier=job.multiplier,
            zero_point=asarray(job.zero_point) if job.zero_point.ndim else int(job.zero_point),
            rounding=job.rounding,
            saturate=job.saturate,
        )
    if job.algo is None:
        return divide(
            job.x, job.divisor, rounding=job.rounding, flush_subnormals=job.flush_subnormals
        )
    from tilecast.ascend import div

    return div(job.x, job.divisor, algo=job.algo)


@dataclass(frozen=True)
class Settings:
    """The numeric options of `generate` and `explain`, as they were given."""

    operation: str | None = None
    rounding: RoundingLike = None
    saturate: bool | None = None
    profile: Profile | str | None = None
    multiplier: Values = None  # each of these two may be a function of the input's shape
    zero_point: Values = None
    flush_subnormals: bool | None = None
    algo: str | None = None

    def get_operation(self, has_divisor: bool = False) -> str:
        """The one that is named, or else the one that the options belong to."""
        owners = {
            "a divisor": (has_divisor or None, DIVIDE),
            "flush_subnormals": (self.flush_subnormals or None, DIVIDE),
            "algo": (self.algo, DIVIDE),
            "multiplier": (self.multiplier, QUANTIZE),
            "zero_point": (self.zero_point, QUANTIZE),
            "profile": (self.profile, CONVERT),
        }
        given = {name: owner for name, (value, owner) in owners.items() if value is not None}
        named = (
            self.operation if self.operation is not None else next(iter(given.values()), CONVERT)
        )
        operation = {"div": DIVIDE}.get(name := str(named).strip().lower(), name)
        if operation not in OPERATIONS:
            raise ArgumentError(f"unknown operation {named!r}; use {', '.join(OPERATIONS)}")
        for option, owner in given.items():
            if owner != operation:
                raise ArgumentError(f"{option} goes with {owner}, not with {operation}")
        return operation

    def job(self, inputs: Sequence[Array], destination: FormatLike, physical: Shape) -> Job:
        """`inputs` hold the valid region; parameters may also be those of the physical shape."""
        x, divisor = inputs[0], inputs[1] if len(inputs) > 1 else None
        operation = self.get_operation(divisor is not None)
        if operation == DIVIDE:
            return self._division(x, divisor, destination)
        if destination is None:
            raise ArgumentError(f"{operation} needs the type of its result (format, or --to)")
        saturate = operation == QUANTIZE if self.saturate is None else self.saturate
        saturate = get_switch(saturate, "saturate")
        if operation == CONVERT:
            if parse_rounding(self.rounding) is SpecialRounding.STOCHASTIC:
                raise ArgumentError("stochastic rounding has no one golden; use another mode")
            profile = get_profile(PTO if self.profile is None else self.profile)
            asked = resolve_conversion(x.format, destination, self.rounding, saturate, profile)
            return Job(CONVERT, x, asked.destination, asked.rounding, saturate, profile)

        fmt = quantized_format(destination)
        k, z = (p(x.shape) if callable(p) else p for p in (self.multiplier, self.zero_point))
        factors = multiplier_codes(1.0 if k is None else k)
        offsets = zero_point_codes(0 if z is None else z, fmt)
        whole = Array(np.asarray(offsets, np.uint8), fmt).to_numpy().astype(np.int16)
        factors = _parameter(np.asarray(factors, np.uint32), x.shape, physical, "multiplier")
        return Job(QUANTIZE, x, fmt, get_rounding(self.rounding), saturate).but(
            multiplier=Array(factors, catalog.FP32),
            zero_point=_parameter(whole, x.shape, physical, "zero point"),
        )

    def _division(self, x: Array, divisor: Array | None, destination: FormatLike | None) -> Job:
        fmt = _check_divided(x.format)
        if divisor is None:
            raise ArgumentError("divide needs two inputs, the dividend and the divisor")
        for other in (divisor.format, fmt if destination is None else get_format(destination)):
            if other != fmt:
                raise ArgumentError(f"divide has one type throughout, not {fmt} and {other}")
        if self.saturate:
            raise ArgumentError("divide does not saturate; the quirk saturate-result does that")
        mode = get_rounding(self.rounding)
        flush = get_switch(self.flush_subnormals or False, "flush_subnormals")
        if self.algo is not None and (flush or mode is not Rounding.RNE):
            raise ArgumentError("an algo decides rounding and flushing itself; drop those options")
        divisor = Array(_spread(divisor.codes, x.shape, "divisor"), fmt)
        algo = None if self.algo is None else str(getattr(self.algo, "name", self.algo))
        return Job(DIVIDE, x, fmt, mode, divisor=divisor, flush_subnormals=flush, algo=algo)


def get_pad(code: int, fmt: Format) -> int:
    return get_whole_number(code, f"the pad, a code of {fmt},", 0, (1 << fmt.bits) - 1)


def _check_divided(fmt: Format) -> Format:
    if fmt not in _DIVIDED:
        raise ArgumentError(f"divide takes FP32, FP16 or BF16, not {fmt}")
    return fmt


def _parameter(values: NDArray[Any], region: Shape, physical: Shape, name: str) -> NDArray[Any]:
    if values.size == 1:
        return values.reshape(())
    with suppress(ValueError):
        return np.broadcast_to(values, physical)[tuple(map(slice, region))]
    return _spread(values, region, name)


def _spread(values: NDArray[Any], shape: Shape, name: str) -> NDArray[Any]:
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise ArgumentError(
            f"the {name} has the shape {values.shape}, which does not broadcast to {shape}"
        ) from None


def options_of(job: Job) -> dict[str, tuple[str, ...]]:
    """Each setting as the commands spell it. Parameters that differ by element are left out."""
    options: dict[str, tuple[str, ...]] = {
        "from": ("--from", job.source.name.lower()),
        "to": ("--to", job.destination.name.lower()),
    }
    options["rounding"] = ("--rounding", job.rounding.value)
    if job.operation == DIVIDE:
        del options["to"]
        options["flush"] = ("--flush-subnormals",) * job.flush_subnormals
        options["algo"] = ("--algo", job.algo) if job.algo else ()
        return options
    options["saturate"] = ("--saturate" if job.saturate else "--no-saturate",)
    if job.operation == CONVERT:
        return options | {"profile": ("--profile", job.profile.name)}
    if not job.multiplier.ndim:
        options["multiplier"] = ("--multiplier", _shortest(job.multiplier))
    if not job.zero_point.ndim:
        options["zero point"] = ("--zero-point", str(job.zero_point))
    return options


def needed_options(job: Job) -> dict[str, tuple[str, ...]]:
    """Without the settings that are the default."""
    options = options_of(job)
    usual = Rounding.RNE
    if job.operation == CONVERT:
        usual = default_rounding(job.source, job.destination, job.profile)
    plain = options_of(Job(job.operation, job.x, job.destination, usual, job.operation == QUANTIZE))
    return {
        name: words
        for name, words in options.items()
        if name in ("from", "to") or words != plain[name]
    }


def summary_of(job: Job) -> str:
    """The settings in a few words."""
    parts = [job.algo or str(job.rounding)]
    if job.operation == CONVERT and job.saturate:
        parts.append("saturating")
    if job.operation == QUANTIZE and not job.saturate:
        parts.append("wrapping")
    if job.operation == QUANTIZE:
        options = options_of(job)
        for name in ("multiplier", "zero point"):
            parts.append(f"{name} {options[name][1] if name in options else 'by channel'}")
    parts += ["flushing"] * job.flush_subnormals
    parts += [f"profile {job.profile.name}"] * (job.profile.name != "pto")
    parts += [name for _, name, _ in job.quirks]
    return parts[0] + f" ({', '.join(parts[1:])})" * (len(parts) > 1)


def _shortest(value: Array) -> str:
    """The fewest digits that give this FP32 value back."""
    spellings = (f"{value.item():.{digits}g}" for digits in range(1, 10))
    reading = resolve_conversion(catalog.FP64, catalog.FP32)
    text = next(t for t in spellings if convert_value(parse_value(t), reading).code == value.codes)
    return repr(float(text)).removesuffix(".0")
