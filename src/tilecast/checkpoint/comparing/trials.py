"""The recipes that could have made a stored tensor, and counting what each of them gets wrong."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.checkpoint.comparing.pairs import Pair, differing
from tilecast.checkpoint.layouts.layers import fused_groups
from tilecast.checkpoint.quantizing import Quantizer, TensorPlan, tasks_of
from tilecast.checkpoint.scheduling import Runner
from tilecast.checkpoint.store.encoding import Encoding, Parts
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.control import Rounding, SpecialRounding
from tilecast.errors import Error
from tilecast.formats import Format
from tilecast.formats.blocks import NVFP4, BlockFormat
from tilecast.formats.catalog import FP32, FP64, S4X2, S8
from tilecast.golden.limits import Limits, scaled_maxima
from tilecast.ops.arithmetic import divide
from tilecast.ops.blocks.blocking import Slab
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.ops.operands import in_fp32
from tilecast.plans.blocks import SCALE_RULES
from tilecast.plans.recipe import OPTIONS_OF, Options, Recipe, make_recipe
from tilecast.plans.scaling import SCALE_FORMATS, Preset, Scaling

_FEWEST_WEIGHTS = 32  # fewer may fit a factor by chance
_MOST_ERROR = 0.1  # of a quantization to 4 bits, as a share of the sum of the squares


class Misses(NamedTuple):
    """How much a recipe gets wrong. Scales are counted as the weights that they stand for."""

    weights: int = 0
    elements: int = 0
    scales: float = 0
    tensor_scales: int = 0
    scale_ratio: float = 1  # its scales over the stored ones: the median in the first slab

    @classmethod
    def total(cls, many: Sequence["Misses"]) -> "Misses":
        *counts, ratios = zip(*many, strict=True)
        return cls._make([*map(sum, counts), ratios[0]])

    @property
    def cost(self) -> tuple[bool, int]:
        """Ranks by wrong elements, since a scale that is slightly off changes every weight."""
        return (True, self.elements) if self.weights else (False, 0)


class ElementRule(NamedTuple):
    """A way to get an element from a weight and its stored scale."""

    rounding: Rounding
    quotient: Format  # what the quotient is rounded to first


class ScaleFault(NamedTuple):
    """How the stored scales must be changed so that the values come near the original's."""

    inverted: str | None = None  # the part that holds the reciprocals of what it should
    factor: float = 1  # by which the stored values are too large

    @property
    def kind(self) -> tuple[str | None, bool]:
        return self.inverted, self.factor != 1


Candidate = tuple[Format | BlockFormat, Options]


class Candidates:
    """The recipes that store a tensor in the form that this one has."""

    def __init__(self, pair: Pair) -> None:
        self._pair, self._stored = pair, encoding_of(pair.tensor)
        fmt, is_foreign = self._stored.format, pair.tensor.scheme is not None
        # Some layouts give int4 a byte, and some always have zero points.
        formats = [fmt, S4X2] if fmt == S8 and is_foreign else [fmt]
        shifts: list[Options] = [{}, {"zero_point": True}] if self._stored.zero_format else [{}]
        self._forms = list(product(formats, shifts))

    def scale_rules(self, scale_to: float | None = None) -> list[Recipe]:
        """A recipe for each way to find the scales, with its usual rounding. Presets come last."""
        stored = self._stored
        rules: list[Options] = [{}, {"saturate": True}]
        if isinstance(stored.format, BlockFormat):
            rules = [{"scale_rule": rule} for rule in SCALE_RULES[stored.format.family]]
        elif stored.scaling is not Scaling.NONE:
            own = self._pair.reference.value_format
            held = [FP32, own] if stored.scale_format == FP32 else [stored.scale_format]
            limit = {} if scale_to is None else {"scale_to": scale_to}
            rules = [{"scale_format": fmt, **limit} for fmt in held if fmt in SCALE_FORMATS]
        if stored.scaling is not Scaling.NONE and scale_to is None:
            rules += [{"preset": preset} for preset in Preset]
        return self._recipes((fmt, {**x, **rule}) for rule in rules for fmt, x in self._forms)

    def roundings(self, recipes: Iterable[Recipe]) -> list[Recipe]:
        """The recipes in every rounding mode, and the file's own record, which may have a seed."""
        candidates: list[Candidate] = []
        for recipe in recipes:
            if recipe.preset:  # which fixes the rounding
                candidates.append((recipe.format, recipe.given))
                continue
            for mode in (*Rounding, SpecialRounding.HYBRID):
                candidates.append((recipe.format, {**recipe.given, "rounding": mode.value}))
        if isinstance(told := (self._pair.tensor.record or {}).get("made_with"), dict):
            candidates.append((self._stored.format, told))
        return self._recipes(candidates)

    def _recipes(self, candidates: Iterable[Candidate]) -> list[Recipe]:
        stored, recipes = self._stored, dict[str, Recipe]()
        axis = stored.axis if stored.scaling is Scaling.CHANNEL else stored.axis - len(stored.shape)
        for fmt, options in candidates:
            given = {**options, "axis": axis, "block_size": stored.block_size}
            given = {name: given[name] for name in OPTIONS_OF[stored.scaling] if name in given}
            with contextlib.suppress(Error):  # not every format has every rule, preset and mode
                recipe = make_recipe(fmt, stored.scaling, given)
                recipes.setdefault(recipe.label, recipe)
        return list(recipes.values())


class Trials:
    """Tries recipes on tensors that are stored alike. A sample is the first slab of a tensor."""

    def __init__(self, pairs: Sequence[Pair], runner: Runner) -> None:
        self._pairs, self._runner = {pair.tensor.name: pair for pair in pairs}, runner
        groups = fused_groups(self._pairs) if encoding_of(pairs[0].tensor).format == NVFP4 else []
        self._faults: dict[str, ScaleFault] = {}
        self.fused = {x: group for group in groups if self._share_a_scale(group) for x in group}

    def of_recipes(
        self, recipes: Sequence[Recipe], names: Sequence[str], sample: bool = False
    ) -> dict[str, list[Misses]]:
        peers = {peer for name in names for peer in self.fused.get(name, [name])}
        jobs = {name: self._job(name, recipes) for name in peers}
        for name in peers & self.fused.keys():
            jobs[name].fused = [jobs[peer] for peer in self.fused[name]]
        tasks = (
            (self._pairs[original.name], slab, quantizers)
            for original, slab, quantizers in tasks_of([jobs[x] for x in names], self._runner)
            if not (sample and slab.first)
        )
        totals: dict[str, list[Misses]] = {}
        for name, found in self._runner.map(_try_recipes, tasks):
            before = totals.get(name)
            totals[name] = (
                list(map(Misses.total, zip(before, found, strict=True))) if before else found
            )
        return totals

    def scale_faults(self, names: Sequence[str]) -> list[ScaleFault]:
        """What the first slab of each of these scaled tensors shows."""
        new = [name for name in names if name not in self._faults]
        tasks = ((self._pairs[x], next(iter(self._job(x, ()).slabs()))) for x in new)
        self._faults.update(self._runner.map(_fit_scales, tasks))
        return [self._faults[name] for name in names]

    def limits(self, names: Sequence[str]) -> Limits | None:
        """Where the exponent steps up, if one limit gives every scale of these MX tensors."""
        tasks = ((self._pairs[x], slab) for x in names for slab in self._job(x, ()).slabs())
        lows, highs = zip(*self._runner.map(_limits_in, tasks), strict=True)
        return Limits(max(lows), min(highs)) if 0 < max(lows) < min(highs) else None

    def of_element_rules(
        self, rules: Sequence[ElementRule], names: Sequence[str], sample: bool = False
    ) -> list[int]:
        """How many elements each rule misses, followed by how many no rounding can give.

        Any fault of the scales is undone first.
        """
        tasks = (
            (self._pairs[name], slab, rules, fault)
            for name, fault in zip(names, self.scale_faults(names), strict=True)
            for slab in self._job(name, ()).slabs()
            if not (sample and slab.first)
        )
        return [
            sum(counts) for counts in zip(*self._runner.map(_try_element_rules, tasks), strict=True)
        ]

    def _job(self, name: str, recipes: Sequence[Recipe]) -> TensorPlan:
        quantized, original = self._pairs[name]
        job, stored = TensorPlan(original, recipes), encoding_of(quantized)
        is_divided = stored.is_divided and stored.format == NVFP4
        job.encodings = [
            replace(x, tile_height=stored.tile_height, is_divided=is_divided) for x in job.encodings
        ]
        job.keep_whole(stored)
        return job

    def _share_a_scale(self, names: Sequence[str]) -> bool:
        held = (self._pairs[name].tensor.parts for name in names)
        parts = (each.get("divisor") or each["tensor_scale"] for each in held)
        scales = {part.read(FP32, Slab.whole(())).tobytes() for part in parts}
        return len(names) > 1 and len(scales) == 1


def encoding_of(tensor: Tensor) -> Encoding:
    assert tensor.encoding is not None
    return tensor.encoding


def _try_recipes(pair: Pair, slab: Slab, quantizers: list[Quantizer]) -> tuple[str, list[Misses]]:
    quantized, original = pair
    fmt = FP32 if quantized.is_scaled else None
    weights, values, held = (
        original.read(slab),
        quantized.read(slab, fmt),
        quantized.read_parts(slab),
    )
    stored, elements = _scales(encoding_of(quantized), held), held["elements"]

    def misses(quantize: Quantizer) -> Misses:
        parts = quantize(weights)
        scales = _scales(quantize.encoding, parts)
        with np.errstate(all="ignore"):
            ratio = float(np.median(scales.to_numpy() / stored.to_numpy()))
        own = parts["elements"]
        own = own if own.format == elements.format else convert(own, elements.format)
        overall = parts.keys() & {"tensor_scale", "divisor"}
        return Misses(
            int(np.count_nonzero(differing(quantize.encoding.decode(parts, fmt), values))),
            int(np.count_nonzero(differing(own, elements))),
            float(np.mean(scales.codes != stored.codes)) * slab.size,
            slab.size if any(parts[x].tobytes() != held[x].tobytes() for x in overall) else 0,
            ratio,
        )

    return quantized.name, [misses(quantize) for quantize in quantizers]


def _scales(encoding: Encoding, parts: Parts) -> Array:
    if "scales" not in parts:
        return asarray(np.ones(1, np.float32))
    if isinstance(encoding.format, BlockFormat):
        return in_fp32(parts["scales"]).reshape(-1)
    return Array(encoding.scales_in(parts).scales.reshape(-1), FP32)


@np.errstate(all="ignore")
def _fit_scales(pair: Pair, slab: Slab) -> tuple[str, ScaleFault]:
    """A fault counts if undoing it removes most of the error, and leaves no more than rounding."""
    quantized, original = pair
    encoding, parts = encoding_of(quantized), quantized.read_parts(slab)
    weights, values = (
        x.to_numpy() for x in (original.read(slab, FP64), encoding.decode(parts, FP64))
    )
    at = np.isfinite(weights + values)
    if np.count_nonzero(weights[at]) < _FEWEST_WEIGHTS:
        return quantized.name, ScaleFault()
    weights, values = weights[at], values[at]

    def error(values: Any) -> float:
        return float(np.square(values - weights).sum() / np.square(weights).sum())

    factor = float((values * weights).sum() / np.square(weights).sum())
    as_stored, rescaled = error(values), error(values / factor)
    part = next(name for name in ("tensor_scale", "divisor", "scales") if name in parts)
    if part != "scales" or not isinstance(encoding.format, BlockFormat):
        with contextlib.suppress(Error):  # the reciprocal may not be a possible scale
            inverted = error(encoding.decode(_inverted(parts, part), FP64).to_numpy()[at])
            if inverted < min(_MOST_ERROR, as_stored / 2, 1.5 * rescaled):
                return quantized.name, ScaleFault(inverted=part)
    # A rounding that truncates also shrinks the values, but a factor undoes less of its error.
    is_scaled = rescaled < min(_MOST_ERROR, as_stored / 8)
    return quantized.name, ScaleFault(factor=factor if is_scaled else 1)


def _limits_in(pair: Pair, slab: Slab) -> Limits:
    quantized, original = pair
    encoding, sizes = encoding_of(quantized), np.abs(original.read(slab, FP64).to_numpy())
    starts = np.arange(0, sizes.shape[encoding.axis], encoding.block_size)
    maxima = np.maximum.reduceat(sizes, starts, encoding.axis)
    scaled = scaled_maxima(maxima, quantized.read_parts(slab)["scales"])
    return Limits(float(scaled.max(initial=0)), 2 * float(scaled.min(initial=np.inf)))


def _inverted(parts: Parts, part: str | None) -> Parts:
    return parts if part is None else {**parts, part: divide(1, in_fp32(parts[part]))}


def _try_element_rules(
    pair: Pair, slab: Slab, rules: Sequence[ElementRule], fault: ScaleFault
) -> list[int]:
    quantized, original = pair
    parts = _inverted(quantized.read_parts(slab), fault.inverted)
    elements = parts["elements"]

    def value_of(number: int) -> Array:
        """The value that this element would have at each place, under all of its scales."""
        same = np.full(slab.shape, convert(number, elements.format).codes)
        return encoding_of(quantized).decode(
            {**parts, "elements": Array(same, elements.format)}, FP64
        )

    zero, one, weights = (x.to_numpy() for x in (*map(value_of, (0, 1)), original.read(slab, FP64)))
    with np.errstate(all="ignore"):
        quotients = asarray((weights * fault.factor - zero) / (one - zero))

    def misses(rule: ElementRule) -> Any:
        held = convert(quotients, rule.quotient)
        made = convert(held, elements.format, rounding=rule.rounding, saturate=True)
        return differing(made, elements) & (one != zero).reshape(-1)

    below, above = (misses(ElementRule(mode, FP32)) for mode in (Rounding.RTM, Rounding.RTP))
    return [int(np.count_nonzero(wrong)) for wrong in (*map(misses, rules), below & above)]
