"""Putting tensors into formats slab by slab, after a first pass for the scales that slabs share."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import lcm

import numpy as np

from tilecast.array import Array
from tilecast.checkpoint.scheduling import Runner
from tilecast.checkpoint.store.encoding import Encoding, Parts
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError
from tilecast.formats import Codes
from tilecast.formats.blocks import NVFP4
from tilecast.formats.catalog import FP32
from tilecast.kernels.core.rounding import seed_from
from tilecast.ops.arithmetic import divide
from tilecast.ops.blocks.array import BlockArray
from tilecast.ops.blocks.blocking import Slab, cut
from tilecast.ops.blocks.tensor_scale import largest_finite
from tilecast.ops.operands import exactly
from tilecast.ops.scaled import apply_recipe, extents_of
from tilecast.plans.recipe import Plan, Recipe
from tilecast.plans.scaling import ScaledConversion, Scaling

SLAB_ELEMENTS = 1 << 20

# What scales are computed from: the result of `extents_of`, or NVFP4's largest magnitude in FP32.
Extents = list[Codes]


@dataclass(frozen=True)
class Quantizer:
    """One recipe, ready for one slab."""

    plan: Plan
    encoding: Encoding
    slab: Slab
    seed: int | None  # of the tensor
    extents: Extents | None = None  # given if the scales depend on more than this slab

    def __call__(self, weights: Array, element_flags: bool = False) -> Parts:
        """The parts to store for the slab. The elements carry the flags."""
        encoding = self.encoding
        quantized = apply_recipe(
            weights,
            self.plan,
            encoding.spans,
            encoding.axis,
            None if self.seed is None else seed_from(self.seed, self.slab.first),
            extents=self.extents,
            element_flags=element_flags,
        )
        if isinstance(quantized, BlockArray):
            parts = quantized.parts
            if encoding.is_divided:
                parts["divisor"] = divide(1, parts.pop("tensor_scale"))
            return parts
        parts = {"elements": quantized.elements}
        if quantized.scales is not None:
            scales, zero_points = quantized.scales
            shape = encoding.part_slab("scales", self.slab).shape
            parts["scales"] = exactly(Array(scales.reshape(shape), FP32), encoding.scale_format)
            if zero_points is not None:
                parts["zero_points"] = Array(zero_points.reshape(shape), quantized.elements.format)
        return parts


Task = tuple[Tensor, Slab, list[Quantizer]]


class TensorPlan:
    """A tensor and the recipes to put it in. Making one checks that they fit."""

    def __init__(self, tensor: Tensor, recipes: Sequence[Recipe] = ()) -> None:
        self.tensor, self.recipes = tensor, recipes
        self.plans = [recipe.plan_for(tensor.value_format) for recipe in recipes]
        self.encodings = [
            _encoding(tensor, *each) for each in zip(recipes, self.plans, strict=True)
        ]
        self.fused: Sequence[TensorPlan] = [self]  # all that share its tensor scale
        self._units: dict[int, int] = {}
        for encoding in [tensor.encoding, *self.encodings]:
            self.keep_whole(encoding)
        if (packing := tensor.parts["elements"].packing) and packing.is_transposed:
            # Each slab reads its whole matrix, so there must be few: six, of a multiple of 32 rows.
            self.align({len(tensor.shape) - 2: 32 * -(-tensor.shape[-2] // (6 * 32))})
        if tensor.parts["elements"].column_step is not None:
            self.align({len(tensor.shape) - 2: 256})  # each column of a slab costs one read

    def keep_whole(self, encoding: Encoding | None) -> None:
        """Keeps each block, group or tile within one slab. A channel may be too large for that."""
        if encoding is not None and encoding.scaling not in (Scaling.TENSOR, Scaling.CHANNEL):
            self.align(dict(enumerate(encoding.spans)))

    def align(self, units: Mapping[int, int]) -> None:
        """Makes slabs start at multiples of `units[axis]` along each of those axes."""
        self._units |= {axis: lcm(self._units.get(axis, 1), n) for axis, n in units.items()}

    def slabs(self) -> Iterator[Slab]:
        return cut(self.tensor.shape, self._units, SLAB_ELEMENTS)

    @property
    def needs_first_pass(self) -> dict[int, tuple[Plan, Encoding]]:
        """The recipes whose scales depend on more than one slab, by their place in the list."""
        sides = list(zip(next(self.slabs()).shape, self.tensor.shape, strict=True))
        return {
            number: (plan, encoding)
            for number, (plan, encoding) in enumerate(zip(self.plans, self.encodings, strict=True))
            if encoding.format == NVFP4
            or len(self.fused) > 1
            or any(x < end and x % n for (x, end), n in zip(sides, encoding.spans, strict=True))
        }


def _encoding(tensor: Tensor, recipe: Recipe, plan: Plan) -> Encoding:
    """How the recipe stores this tensor."""
    shape, scaling, axis, size = tensor.shape, recipe.scaling, recipe.axis, recipe.block_size or 1
    if scaling in (Scaling.CHANNEL, Scaling.TOKEN) and len(shape) < 2:  # a vector has one scale
        scaling, axis = Scaling.TENSOR, None
    elif scaling is Scaling.TOKEN:
        scaling, axis, size = Scaling.GROUP, -1, shape[-1]
    elif scaling is Scaling.TILE and not shape:
        scaling = Scaling.TENSOR
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise ArgumentError(
            f"the tensor {tensor.name!r} has the shape {shape}, and so no axis {axis} for "
            f"{recipe.format}; exclude it, or choose another axis or min_ndim"
        )
    encoding = Encoding(
        recipe.format, shape, scaling, 0 if axis is None else axis % len(shape), size
    )
    if not isinstance(plan, ScaledConversion):
        return encoding
    zero_format = plan.format if plan.zero_point else None
    return replace(encoding, scale_format=plan.scale_format, zero_format=zero_format)


def tasks_of(jobs: Sequence[TensorPlan], runner: Runner) -> Iterator[Task]:
    """A task for each slab of each job, in order. The first pass runs a little ahead of them."""
    in_need = dict.fromkeys(peer for job in jobs for peer in job.fused if peer.needs_first_pass)
    found_in_slabs = runner.map(
        _find_extents,
        ((job.tensor, x, job.needs_first_pass) for job in in_need for x in job.slabs()),
    )
    known: dict[TensorPlan, dict[int, Extents]] = {}
    for job in jobs:
        if job not in known:
            known |= dict.fromkeys(job.fused, _joined(job.fused, found_in_slabs))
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
    tensor: Tensor, slab: Slab, plans: Mapping[int, tuple[Plan, Encoding]]
) -> dict[int, Extents]:
    weights = tensor.read(slab)
    return {
        number: extents_of(weights, plan, encoding.spans)
        if isinstance(plan, ScaledConversion)
        else [largest_finite(weights).codes]
        for number, (plan, encoding) in plans.items()
    }


def _joined(
    jobs: Sequence[TensorPlan], found_in_slabs: Iterator[dict[int, Extents]]
) -> dict[int, Extents]:
    """The maximum of the extents of the jobs' slabs. Their codes sort as their values do."""
    joined: dict[int, Extents] = {}
    for job in jobs:
        if not job.needs_first_pass:
            continue
        for slab in job.slabs():
            for number, found in next(found_in_slabs).items():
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
    """The seed depends on the tensor's name, and not on its shard or on the other tensors."""
    if recipe.seed is None:
        return None
    offset = int.from_bytes(hashlib.sha256(tensor.name.encode()).digest()[:8], "little")
    return recipe.seed + offset
