"""Putting tensors into formats slab by slab, after a first pass for the scales that slabs share."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import lcm

import numpy as np

from tilecast.array import Array
from tilecast.checkpoint.recipe import Plan, Recipe
from tilecast.checkpoint.scheduling import Runner
from tilecast.checkpoint.store.encoding import Encoding, Parts
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.formats import Codes
from tilecast.formats.blocks import NVFP4
from tilecast.formats.catalog import FP32
from tilecast.kernels.core.thresholds import seed_from
from tilecast.ops.arithmetic import divide
from tilecast.ops.blocks.quantize import quantize_slab
from tilecast.ops.blocks.slabs import Slab, cut
from tilecast.ops.blocks.tensor_scale import largest_finite, tensor_scale_of
from tilecast.ops.convert import convert
from tilecast.ops.operands import exactly
from tilecast.ops.scaled import extents_of, quantize_scaled, scales_for
from tilecast.plans.blocks import BlockConversion
from tilecast.plans.scaling import ScaledConversion, Scaling

SLAB_ELEMENTS = 1 << 20

# What a scale follows from: those of `extents_of`, or NVFP4's largest magnitude in FP32.
Extents = list[Codes]


@dataclass(frozen=True)
class Quantizer:
    """One recipe, ready for one slab."""

    plan: Plan
    encoding: Encoding
    slab: Slab
    seed: int | None  # of the tensor
    extents: Extents | None = None  # where they depend on more than the slab

    def __call__(self, weights: Array, element_flags: bool = False) -> Parts:
        """The slab's parts; its elements carry the flags."""
        plan = self.plan
        if isinstance(plan, BlockConversion):
            return self._in_blocks(weights, plan, element_flags)
        seed = None if self.seed is None else seed_from(self.seed, self.slab.first)
        if isinstance(plan, ScaledConversion):
            return self._scaled(weights, plan, seed, element_flags)
        elements = convert(
            weights,
            plan.destination,
            rounding=plan.rounding,
            saturate=plan.saturate,
            profile=plan.profile,
            seed=seed,
            element_flags=element_flags,
        )
        return {"elements": elements}

    def _in_blocks(self, weights: Array, plan: BlockConversion, element_flags: bool) -> Parts:
        scale = None if self.extents is None else tensor_scale_of([Array(self.extents[0], FP32)])
        axis = self.encoding.axis
        parts = quantize_slab(weights, self.slab, plan, axis, self.seed, scale, element_flags).parts
        if self.encoding.is_divided:
            parts["divisor"] = divide(1, parts.pop("tensor_scale"))
        return parts

    def _scaled(
        self, weights: Array, plan: ScaledConversion, seed: int | None, element_flags: bool
    ) -> Parts:
        encoding = self.encoding
        scales = scales_for(self.extents or extents_of(weights, plan, encoding.spans), plan)
        shape = encoding.part_slab("scales", self.slab).shape
        parts = {
            "elements": quantize_scaled(weights, plan, scales, encoding.spans, seed, element_flags),
            "scales": exactly(Array(scales.scales.reshape(shape), FP32), encoding.scale_format),
        }
        if scales.zero_points is not None:
            parts["zero_points"] = Array(scales.zero_points.reshape(shape), plan.format)
        return parts


Task = tuple[Tensor, Slab, list[Quantizer]]


class TensorPlan:
    """A tensor and the recipes to put it in. Making one checks that they fit."""

    def __init__(self, tensor: Tensor, recipes: Sequence[Recipe] = ()) -> None:
        self.tensor, self.recipes = tensor, recipes
        self.plans = [recipe.plan_for(tensor) for recipe in recipes]
        self.encodings = [recipe.encoding_for(tensor) for recipe in recipes]
        self.fused: Sequence[TensorPlan] = [self]  # all that share its NVFP4 tensor scale
        self._units: dict[int, int] = {}
        for encoding in [tensor.encoding, *self.encodings]:
            self.keep_whole(encoding)
        if (packing := tensor.parts["elements"].packing) and packing.is_transposed:
            # Each slab reads its whole matrix, so there must be few: six, of a multiple of 32 rows.
            self.align({len(tensor.shape) - 2: 32 * -(-tensor.shape[-2] // (6 * 32))})

    def keep_whole(self, encoding: Encoding | None) -> None:
        """Lets no slab part a block, a group or a tile. A channel may be too large for that."""
        if encoding is not None and encoding.scaling not in (Scaling.TENSOR, Scaling.CHANNEL):
            self.align(dict(enumerate(encoding.spans)))

    def align(self, units: Mapping[int, int]) -> None:
        """Makes slabs start at multiples of these, by axis."""
        self._units |= {axis: lcm(self._units.get(axis, 1), n) for axis, n in units.items()}

    def slabs(self) -> Iterator[Slab]:
        return cut(self.tensor.shape, self._units, SLAB_ELEMENTS)

    @property
    def surveyed(self) -> dict[int, tuple[Plan, Encoding]]:
        """The recipes, by number, with scales that depend on more than one slab."""
        sides = list(zip(next(self.slabs()).shape, self.tensor.shape, strict=True))
        return {
            number: (plan, encoding)
            for number, (plan, encoding) in enumerate(zip(self.plans, self.encodings, strict=True))
            if encoding.format == NVFP4
            or any(x < end and x % n for (x, end), n in zip(sides, encoding.spans, strict=True))
        }


def tasks_of(jobs: Sequence[TensorPlan], runner: Runner) -> Iterator[Task]:
    """A task for each slab of each job, in order. The first pass runs a little ahead of them."""
    in_need = dict.fromkeys(peer for job in jobs for peer in job.fused if peer.surveyed)
    surveys = runner.map(
        _find_extents, ((job.tensor, x, job.surveyed) for job in in_need for x in job.slabs())
    )
    known: dict[TensorPlan, dict[int, Extents]] = {}
    for job in jobs:
        if job not in known:
            known |= dict.fromkeys(job.fused, _joined(job.fused, surveys))
        extents = known.pop(job)
        seeds = [_seed(recipe, job.tensor) for recipe in job.recipes]
        for slab in job.slabs():
            quantizers = []
            for n, (plan, encoding) in enumerate(zip(job.plans, job.encodings, strict=True)):
                box = _extent_slab(encoding, slab).box
                own = [np.asarray(side[box]) for side in extents[n]] if n in extents else None
                quantizers.append(Quantizer(plan, encoding, slab, seeds[n], own))
            yield job.tensor, slab, quantizers


def _find_extents(
    tensor: Tensor, slab: Slab, surveyed: Mapping[int, tuple[Plan, Encoding]]
) -> dict[int, Extents]:
    weights = tensor.read(slab)
    return {
        number: extents_of(weights, plan, encoding.spans)
        if isinstance(plan, ScaledConversion)
        else [largest_finite(weights).codes]
        for number, (plan, encoding) in surveyed.items()
    }


def _joined(
    jobs: Sequence[TensorPlan], surveys: Iterator[dict[int, Extents]]
) -> dict[int, Extents]:
    """The extents of all slabs of the jobs. Their codes are in the order of their values."""
    joined: dict[int, Extents] = {}
    for job in jobs:
        for slab in job.slabs() if job.surveyed else ():
            for number, found in next(surveys).items():
                box, shape = _extent_slab(job.encodings[number], slab)
                if number not in joined:
                    joined[number] = [np.zeros(shape, side.dtype) for side in found]
                for whole, side in zip(joined[number], found, strict=True):
                    whole[box] = np.maximum(whole[box], side)
    return joined


def _extent_slab(encoding: Encoding, slab: Slab) -> Slab:
    if encoding.format == NVFP4:
        return Slab.whole(())
    return slab.grouped(dict(enumerate(encoding.spans)))


def _seed(recipe: Recipe, tensor: Tensor) -> int | None:
    """Each tensor has a stream of its own, whichever others are chosen and in whatever shard."""
    if recipe.seed is None:
        return None
    offset = int.from_bytes(hashlib.sha256(tensor.name.encode()).digest()[:8], "little")
    return recipe.seed + offset
