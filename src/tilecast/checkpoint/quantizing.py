"""Putting tensors into formats slab by slab, after a first pass for the scales that slabs share."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import lcm

import numpy as np

from tilecast.array import Array
from tilecast.checkpoint.encoding import Encoding, Parts, Scaling
from tilecast.checkpoint.recipe import Recipe
from tilecast.checkpoint.scheduling import Runner
from tilecast.checkpoint.slabs import Slab, cut, first_element
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.formats import Codes
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import FP32
from tilecast.kernels.core.thresholds import seed_from
from tilecast.ops.arithmetic import divide
from tilecast.ops.blocks import block_quantize
from tilecast.ops.blocks.tensor_scale import tensor_scale_of
from tilecast.ops.convert import convert

_ONE = 0x3F800000
_SMALLEST_NORMAL = 0x00800000


@dataclass(frozen=True)
class Quantizer:
    """One recipe, ready for one slab."""

    recipe: Recipe
    encoding: Encoding
    shared: Parts  # scales that depend on more than the slab
    seed: int | None

    def __call__(self, weights: Array, element_flags: bool = False) -> Parts:
        """The slab's parts; its elements carry the flags."""
        encoding, options = self.encoding, self.recipe.options
        if isinstance(encoding.format, BlockFormat):
            return block_quantize(
                weights,
                encoding.format,
                axis=encoding.axis,
                block_size=encoding.block_size,
                scale_rule=options["scale_rule"],
                rounding=options["rounding"],
                seed=self.seed,
                tensor_scale=self.shared.get("tensor_scale"),
                element_flags=element_flags,
            ).parts
        if self.shared:
            weights = divide(_in_fp32(weights), self.shared["scales"])
        elements = convert(
            weights,
            encoding.format,
            rounding=options["rounding"],
            saturate=options["saturate"],
            profile=options["profile"],
            seed=self.seed,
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
        return cut(self.tensor.shape, self._units)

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
        peaks = {each: np.zeros(_peak_shape(each), np.uint32) for each in job.surveyed}
        for slab in job.slabs() if peaks else ():
            for encoding, found in next(surveys).items():
                place = _peak_slab(encoding, slab)
                peaks[encoding][place] = np.maximum(peaks[encoding][place], found)
        pairs = list(zip(job.recipes, job.encodings, strict=True))
        scales = [_shared_scales(recipe, encoding, peaks) for recipe, encoding in pairs]
        for slab in job.slabs():
            quantizers = [
                Quantizer(
                    recipe,
                    encoding,
                    {part: own[encoding.part_slab(part, slab)] for part, own in shared.items()},
                    _seed(recipe, job.tensor, slab),
                )
                for (recipe, encoding), shared in zip(pairs, scales, strict=True)
            ]
            yield job.tensor, slab, quantizers


def _in_fp32(weights: Array) -> Array:
    return weights if weights.format == FP32 else convert(weights, FP32)


def _peak_shape(encoding: Encoding) -> tuple[int, ...]:
    return encoding.part_shape("scales") if encoding.scaling is Scaling.CHANNEL else ()


def _peak_slab(encoding: Encoding, slab: Slab) -> Slab:
    return encoding.part_slab("scales", slab) if encoding.scaling is Scaling.CHANNEL else ()


def _find_peaks(tensor: Tensor, slab: Slab, encodings: list[Encoding]) -> dict[Encoding, Codes]:
    """The largest finite magnitudes, as FP32 codes, which are in the order of their values."""
    magnitudes = _in_fp32(tensor.read(slab)).codes & 0x7FFFFFFF
    peak = magnitudes.max()
    if peak > FP32.max_code:
        magnitudes = np.where(magnitudes > FP32.max_code, 0, magnitudes)
        peak = magnitudes.max()

    def peaks_for(encoding: Encoding) -> Codes:
        if encoding.scaling is not Scaling.CHANNEL:
            return np.asarray(peak)
        others = tuple(axis for axis in range(magnitudes.ndim) if axis != encoding.axis)
        return np.asarray(magnitudes.max(others, keepdims=True))

    return {encoding: peaks_for(encoding) for encoding in encodings}


def _shared_scales(recipe: Recipe, encoding: Encoding, peaks: Mapping[Encoding, Codes]) -> Parts:
    if encoding not in peaks:
        return {}
    peak = Array(peaks[encoding], FP32)
    if encoding.scaling is Scaling.BLOCK:
        return {"tensor_scale": tensor_scale_of(peak)}
    scales = divide(peak, recipe.options["scale_to"]).codes.clip(_SMALLEST_NORMAL, FP32.max_code)
    return {"scales": Array(np.where(peak.codes == 0, np.uint32(_ONE), scales), FP32)}


def _seed(recipe: Recipe, tensor: Tensor, slab: Slab) -> int | None:
    """Each tensor has a stream of its own, whichever others are chosen and in whatever shard."""
    if recipe.options["seed"] is None:
        return None
    offset = int.from_bytes(hashlib.sha256(tensor.name.encode()).digest()[:8], "little")
    return seed_from(recipe.options["seed"] + offset, first_element(slab, tensor.shape))
