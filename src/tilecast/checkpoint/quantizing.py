"""Putting tensors into formats slab by slab, after a first pass for the scales that slabs share."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import lcm

import numpy as np

from tilecast.array import Array
from tilecast.checkpoint.recipe import Recipe
from tilecast.checkpoint.scheduling import Runner
from tilecast.checkpoint.store.encoding import Encoding, Parts, Scaling
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.formats import Codes
from tilecast.formats.catalog import FP32
from tilecast.kernels.core.thresholds import seed_from
from tilecast.ops.arithmetic import divide
from tilecast.ops.blocks.quantize import quantize_slab
from tilecast.ops.blocks.slabs import Slab, cut
from tilecast.ops.blocks.tensor_scale import largest_finite, tensor_scale_of
from tilecast.ops.convert import convert
from tilecast.plans.blocks import BlockConversion

SLAB_ELEMENTS = 1 << 20
_ONE = 0x3F800000
_SMALLEST_NORMAL = 0x00800000


@dataclass(frozen=True)
class Quantizer:
    """One recipe, ready for one slab."""

    recipe: Recipe
    encoding: Encoding
    slab: Slab
    shared: Parts  # scales that depend on more than the slab
    seed: int | None  # of the tensor

    def __call__(self, weights: Array, element_flags: bool = False) -> Parts:
        """The slab's parts; its elements carry the flags."""
        plan, axis = self.recipe.plan, self.encoding.axis
        if isinstance(plan, BlockConversion):
            scale = self.shared.get("tensor_scale")
            return quantize_slab(
                weights, self.slab, plan, axis, self.seed, scale, element_flags
            ).parts
        if self.shared:
            wide = weights if weights.format == FP32 else convert(weights, FP32)
            weights = divide(wide, self.shared["scales"])
        elements = convert(
            weights,
            plan.destination,
            rounding=plan.rounding,
            saturate=plan.saturate,
            profile=plan.profile,
            seed=None if self.seed is None else seed_from(self.seed, self.slab.first),
            element_flags=element_flags,
        )
        return {"elements": elements, **self.shared}


Task = tuple[Tensor, Slab, list[Quantizer]]


class TensorPlan:
    """A tensor and the recipes to put it in. Making one checks that they fit."""

    def __init__(self, tensor: Tensor, recipes: Sequence[Recipe]) -> None:
        self.tensor, self.recipes = tensor, recipes
        self.encodings = [recipe.encoding_for(tensor) for recipe in recipes]
        self._units: dict[int, int] = {}
        for encoding in filter(None, [tensor.encoding, *self.encodings]):
            self._units[encoding.axis] = lcm(self._units.get(encoding.axis, 1), encoding.block_size)

    def slabs(self) -> Iterator[Slab]:
        return cut(self.tensor.shape, self._units, SLAB_ELEMENTS)

    @property
    def surveyed(self) -> list[Encoding]:
        return [encoding for encoding in self.encodings if shared_part(encoding)]


def shared_part(encoding: Encoding) -> str | None:
    if encoding.scaling in (Scaling.TENSOR, Scaling.CHANNEL):
        return "scales"
    return "tensor_scale" if "tensor_scale" in encoding.part_formats else None


def tasks_of(jobs: Sequence[TensorPlan], runner: Runner) -> Iterator[Task]:
    """A task for each slab of each job, in order. The first pass runs a little ahead of them."""
    surveys = runner.map(
        _find_peaks,
        ((job.tensor, slab, job.surveyed) for job in jobs if job.surveyed for slab in job.slabs()),
    )
    for job in jobs:
        whole = Slab.whole(job.tensor.shape)
        peaks = {each: np.zeros(_peak_slab(each, whole).shape, np.uint32) for each in job.surveyed}
        for slab in job.slabs() if peaks else ():
            for encoding, found in next(surveys).items():
                place = _peak_slab(encoding, slab).box
                peaks[encoding][place] = np.maximum(peaks[encoding][place], found)
        pairs = list(zip(job.recipes, job.encodings, strict=True))
        scales = [_shared_scales(recipe, encoding, peaks) for recipe, encoding in pairs]
        for slab in job.slabs():
            quantizers = [
                Quantizer(
                    recipe,
                    encoding,
                    slab,
                    {part: own[encoding.part_slab(part, slab).box] for part, own in shared.items()},
                    _seed(recipe, job.tensor),
                )
                for (recipe, encoding), shared in zip(pairs, scales, strict=True)
            ]
            yield job.tensor, slab, quantizers


def _peak_slab(encoding: Encoding, slab: Slab) -> Slab:
    return encoding.part_slab(shared_part(encoding) or "", slab)


def _find_peaks(tensor: Tensor, slab: Slab, encodings: list[Encoding]) -> dict[Encoding, Codes]:
    """The largest finite magnitudes, as FP32 codes, which are in the order of their values."""
    weights = tensor.read(slab)
    kept = {each: each.axis if each.scaling is Scaling.CHANNEL else None for each in encodings}
    peaks = {axis: largest_finite(weights, axis).codes for axis in set(kept.values())}
    return {encoding: peaks[axis] for encoding, axis in kept.items()}


def _shared_scales(recipe: Recipe, encoding: Encoding, peaks: Mapping[Encoding, Codes]) -> Parts:
    if encoding not in peaks:
        return {}
    peak = Array(peaks[encoding], FP32)
    if encoding.scaling is Scaling.BLOCK:
        return {"tensor_scale": tensor_scale_of([peak])}
    scales = divide(peak, recipe.scale_to).codes.clip(_SMALLEST_NORMAL, FP32.max_code)
    return {"scales": Array(np.where(peak.codes == 0, np.uint32(_ONE), scales), FP32)}


def _seed(recipe: Recipe, tensor: Tensor) -> int | None:
    """Each tensor has a stream of its own, whichever others are chosen and in whatever shard."""
    if recipe.seed is None:
        return None
    offset = int.from_bytes(hashlib.sha256(tensor.name.encode()).digest()[:8], "little")
    return recipe.seed + offset
