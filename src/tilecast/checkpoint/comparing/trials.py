"""Quantizing an original anew in several ways, and counting what then differs from the stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.checkpoint.comparing.pairs import Pair, differing
from tilecast.checkpoint.layouts.layers import fused_groups
from tilecast.checkpoint.quantizing import Quantizer, TensorPlan, tasks_of
from tilecast.checkpoint.scheduling import Runner
from tilecast.checkpoint.store.encoding import Encoding, Parts
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.control import Rounding
from tilecast.formats import Format
from tilecast.formats.blocks import NVFP4, BlockFormat
from tilecast.formats.catalog import FP32, FP64
from tilecast.ops.blocks.slabs import Slab
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.ops.operands import in_fp32
from tilecast.plans.recipe import Recipe


class Misses(NamedTuple):
    """How much a recipe gets wrong. Scales are counted as the weights that they stand for."""

    weights: int = 0
    elements: int = 0
    scales: float = 0
    tensor_scales: int = 0
    scale_ratio: float = 1  # of its scales to the stored ones: the median in the first slab

    @classmethod
    def total(cls, many: Sequence["Misses"]) -> "Misses":
        *counts, ratios = zip(*many, strict=True)
        return cls._make([*map(sum, counts), ratios[0]])

    @property
    def cost(self) -> tuple[bool, int]:
        """A scale that is slightly off changes every weight, but few elements."""
        return bool(self.weights), self.elements * bool(self.weights)


class Way(NamedTuple):
    """To get an element from a weight and its stored scale."""

    rounding: Rounding
    quotient: Format  # what the quotient is rounded to first


class Trials:
    """On the pairs of one kind. A sample is the first slab of a tensor."""

    def __init__(self, pairs: Sequence[Pair], runner: Runner) -> None:
        self._pairs, self._runner = {pair.tensor.name: pair for pair in pairs}, runner
        groups = fused_groups(self._pairs) if encoding_of(pairs[0].tensor).format == NVFP4 else []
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

    def of_ways(self, ways: Sequence[Way], names: Sequence[str], sample: bool = False) -> list[int]:
        """How many elements each way misses, and last how many are no neighbour of the quotient."""
        tasks = (
            (self._pairs[name], slab, ways)
            for name in names
            for slab in self._job(name, ()).slabs()
            if not (sample and slab.first)
        )
        return [sum(counts) for counts in zip(*self._runner.map(_try_ways, tasks), strict=True)]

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
            any(parts[x].tobytes() != held[x].tobytes() for x in overall) * slab.size,
            ratio,
        )

    return quantized.name, [misses(quantize) for quantize in quantizers]


def _scales(encoding: Encoding, parts: Parts) -> Array:
    if "scales" not in parts:
        return asarray(np.ones(1, np.float32))
    if isinstance(encoding.format, BlockFormat):
        return in_fp32(parts["scales"]).reshape(-1)
    return Array(encoding.scales_in(parts).scales.reshape(-1), FP32)


def _try_ways(pair: Pair, slab: Slab, ways: Sequence[Way]) -> list[int]:
    quantized, original = pair
    parts = quantized.read_parts(slab)
    elements = parts["elements"]

    def value_of(number: int) -> Array:
        """What that element would stand for at each place, whatever the levels of scales."""
        same = np.full(slab.shape, convert(number, elements.format).codes)
        return encoding_of(quantized).decode(
            {**parts, "elements": Array(same, elements.format)}, FP64
        )

    zero, one, weights = (x.to_numpy() for x in (*map(value_of, (0, 1)), original.read(slab, FP64)))
    with np.errstate(all="ignore"):
        quotients = asarray((weights - zero) / (one - zero))

    def misses(way: Way) -> Any:
        held = convert(quotients, way.quotient)
        made = convert(held, elements.format, rounding=way.rounding, saturate=True)
        return differing(made, elements) & (one != zero).reshape(-1)

    below, above = (misses(Way(mode, FP32)) for mode in (Rounding.RTM, Rounding.RTP))
    return [int(np.count_nonzero(wrong)) for wrong in (*map(misses, ways), below & above)]
