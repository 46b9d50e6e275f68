"""Converting a checkpoint's weights."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.atomic import PathLike, write_atomically
from tilecast.checkpoint.layouts.config import model_dtype
from tilecast.checkpoint.layouts.layers import is_mask, is_usually_quantized
from tilecast.checkpoint.layouts.opening import open_model
from tilecast.checkpoint.layouts.target import Target, find_target, get_layout, usual_options
from tilecast.checkpoint.output import Output, check_destination
from tilecast.checkpoint.quantizing import Quantizer, TensorPlan, tasks_of
from tilecast.checkpoint.recipe import Plan, Recipe, make_recipe
from tilecast.checkpoint.scheduling import Progress, Scheduler, counting, running_on
from tilecast.checkpoint.selection import Patterns, select, some
from tilecast.checkpoint.specs import make_recipes
from tilecast.checkpoint.store.shards import Checkpoint
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.checkpoint.store.writing import FilePlan, FileWriter, Piece, Storage, in_own_layout
from tilecast.control import Flags
from tilecast.errors import ArgumentError
from tilecast.formats import FloatFormat, Format, FormatLike
from tilecast.formats.catalog import FP32
from tilecast.ops.blocks.slabs import Slab
from tilecast.plans.conversion import Conversion
from tilecast.plans.scaling import Scaling, can_be_scaled

_COARSE = 2**-4  # the least step of an integer, FP4 or FP6 type


@dataclass(frozen=True)
class Summary:
    """What `convert` did."""

    format: str
    scaling: str  # none, tensor, channel, group, tile or block
    options: Mapping[str, Any]  # all, with the defaults filled in
    converted: Mapping[str, Flags]  # the flags that each tensor's elements raised
    copied: tuple[str, ...]
    bytes_before: int  # of all tensors, without headers
    bytes_after: int
    target: str = "tilecast"
    scheme: str | None = None  # as the target calls it
    needs_tilecast: bool = False  # no framework can load the output
    restored: tuple[str, ...] = ()  # not chosen, but the output cannot hold them as they were
    dropped: tuple[str, ...] = ()  # the source's scales for activations
    second_copies: tuple[str, ...] = ()  # files left out, as they hold the same weights again


class _Outcome(NamedTuple):
    pieces: list[Piece]
    flags: Flags
    loses_non_finite: bool


def convert(
    source: PathLike,
    destination: PathLike,
    format: FormatLike,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    min_ndim: int | None = None,
    scheduler: Scheduler = None,
    progress: Progress = None,
    target: str | None = None,
    activation_bits: int | None = None,
    **options: Any,
) -> Summary:
    """Writes a checkpoint with its weights in `format`, and all else as it was.

    Args:
        source: A safetensors file, a model's folder or its index. It may be quantized already.
        destination: A .safetensors file, or a new folder if the source is a folder or an index.
        format: An element type or a block format. The bare name "hif4" is the block format.
        include: Patterns such as "*.mlp.*", of which a tensor's name must match one.
        exclude: Patterns of names to copy unchanged.
        min_ndim: Tensors with fewer axes are copied. By default 2, which spares norms and biases,
            but 0 for a float type of 16 bits or more without a scale.
        scheduler: A Dask scheduler's address or a `distributed.Client`; by default, threads.
        progress: Is called with the number of weights done and the number of all.
        target: "compressed-tensors" or "msmodelslim" quantizes the linear layers in a layout
            that frameworks load. By default the layout is tilecast's own.
        activation_bits: What the target's runtime is to quantize activations to; 16 for not at all.
        options: `scaling` ("none", "tensor", "channel", "group" or "tile") with its `axis`,
            `block_size`, `scale_to`, `scale_format` and `zero_point`; another tool's `preset`;
            `rounding`, `seed`, `saturate` and `profile` as for `tilecast.convert`; `axis`,
            `block_size` and `scale_rule` as for `tilecast.block_quantize`.
    """
    layout = get_layout(target)
    if layout is None and activation_bits is not None:
        raise ArgumentError("activation_bits goes with a target, whose configuration states it")
    checkpoint = open_model(source)
    dtype = model_dtype(checkpoint)
    [recipe] = make_recipes(
        [format], options, False, usual_options(layout, dtype) if layout else {}
    )
    goal = None if layout is None else find_target(layout, recipe, activation_bits)
    path = check_destination(destination, checkpoint, goal)

    is_spared = _sparing(checkpoint, recipe, goal, min_ndim)
    if min_ndim is None:
        min_ndim = 0 if _is_wide_float(recipe) else 2
    tensors = checkpoint.tensors
    chosen = {
        tensor.name: TensorPlan(tensor, [recipe])
        for tensor in select(tensors, include, exclude, min_ndim, is_spared)
    }
    plain = make_recipe(dtype, Scaling.NONE, {})
    restored = {
        tensor.name: TensorPlan(tensor, [plain])
        for tensor in tensors
        if tensor.name not in chosen and not _can_be_copied(tensor, goal)
    }
    storages = _own_storages(chosen) if goal is None else goal.storages(checkpoint, chosen)
    storages |= _own_storages(restored)
    output = Output(path, checkpoint, storages, goal)

    plans = chosen | restored
    jobs = {tensor.name: plans[tensor.name] for tensor in tensors if tensor.name in plans}
    with running_on(scheduler) as runner:
        tasks = ((*task, storages[task[0].name]) for task in tasks_of(list(jobs.values()), runner))
        advance = counting(progress, sum(job.tensor.size for job in jobs.values()))
        run = _Run(checkpoint, jobs, storages, runner.map(_convert_slab, tasks), advance)
        output.write(run.write)

    _warn_of_losses(recipe, {name: run.flags[name] for name in chosen}, list(run.non_finite))
    if restored:
        warnings.warn(
            f"{some(list(restored))} could not stay quantized as before, and became {dtype}",
            stacklevel=2,
        )
    return Summary(
        recipe.format.name,
        recipe.scaling.value,
        dict(recipe.options),
        {name: run.flags[name] for name in chosen},
        tuple(x.name for x in tensors if x.name not in jobs and not x.is_calibration),
        sum(tensor.nbytes for tensor in tensors),
        output.size,
        "tilecast" if goal is None else goal.layout.name,
        None if goal is None else goal.scheme.name,
        output.needs_tilecast,
        tuple(restored),
        tuple(tensor.name for tensor in tensors if tensor.is_calibration),
        output.second_copies,
    )


def _sparing(
    checkpoint: Checkpoint, recipe: Recipe, goal: Target | None, min_ndim: int | None
) -> Callable[[Tensor], bool]:
    """What is converted only if it is asked for by its very name."""
    if goal is not None:
        unlisted = {
            x.name for shard in checkpoint.shards if not shard.is_listed for x in shard.tensors
        }
        return lambda tensor: tensor.name in unlisted or not is_usually_quantized(tensor)
    if not _is_wide_float(recipe):
        return is_mask
    # A quantized model's FP32 vectors, such as the biases of its routers, are wide on purpose.
    keeps_vectors = checkpoint.layout is not None and min_ndim is None
    return lambda x: keeps_vectors and len(x.shape) < 2 and x.stored.format == FP32


def _can_be_copied(tensor: Tensor, goal: Target | None) -> bool:
    """A model has one layout, so a quantized tensor of another cannot stay as it is."""
    is_ours = tensor.encoding is not None and tensor.encoding.is_opaque and tensor.holds_weights
    return tensor.scheme is None and not (is_ours and goal is not None)


def _own_storages(jobs: Mapping[str, TensorPlan]) -> dict[str, Storage]:
    return {
        name: in_own_layout(name, job.encodings[0], job.recipes[0].options)
        for name, job in jobs.items()
    }


class _Run:
    """Takes the outcomes of the slabs in their order, and puts them into files."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        jobs: Mapping[str, TensorPlan],
        storages: Mapping[str, Storage],
        outcomes: Iterator[_Outcome],
        advance: Callable[[int], None],
    ) -> None:
        self._checkpoint, self._jobs, self._storages = checkpoint, jobs, storages
        self._outcomes, self._advance = outcomes, advance
        self.flags = dict.fromkeys(jobs, Flags.NONE)
        self.non_finite: dict[str, None] = {}

    def write(self, path: str, plan: FilePlan) -> None:
        with write_atomically(path) as stream:
            writer = FileWriter(stream, plan)
            for tensor in plan.tensors:
                if tensor.name in self._jobs:
                    self._write_converted(writer, tensor.name)
                else:
                    writer.copy(tensor)
            self._checkpoint.check_unchanged()

    def _write_converted(self, writer: FileWriter, name: str) -> None:
        writer.write_constants(self._storages[name])
        for slab in self._jobs[name].slabs():
            outcome = next(self._outcomes)
            for piece in outcome.pieces:
                writer.write(piece)
            self.flags[name] |= outcome.flags
            if outcome.loses_non_finite:
                self.non_finite[name] = None
            self._advance(slab.size)


def _convert_slab(
    tensor: Tensor, slab: Slab, quantizers: list[Quantizer], storage: Storage
) -> _Outcome:
    [quantize] = quantizers
    weights = tensor.read(slab)
    parts = quantize(weights)
    loses = not _keeps_non_finite(quantize.plan) and not np.isfinite(weights.to_numpy()).all()
    return _Outcome(storage.pieces(parts, slab), parts["elements"].flags, loses)


def _is_wide_float(recipe: Recipe) -> bool:
    fmt = recipe.format
    return isinstance(fmt, FloatFormat) and fmt.bits >= 16 and recipe.scaling is Scaling.NONE


def _keeps_non_finite(plan: Plan) -> bool:
    if not isinstance(plan, Conversion):
        return False
    return plan.destination.descriptor.has_infinity and not plan.saturate


def _warn_of_losses(recipe: Recipe, raised: Mapping[str, Flags], non_finite: list[str]) -> None:
    """Of those that the user has not asked for, and would not see before the model runs."""
    if non_finite:
        warnings.warn(
            f"{some(non_finite)} had NaN or infinite weights, which {recipe.format} "
            "does not keep as they were",
            stacklevel=3,
        )
    overflowed = [name for name, flags in raised.items() if Flags.OF in flags]
    if overflowed and not recipe.saturates:
        warnings.warn(
            f"{some(overflowed)} overflowed {recipe.format}; saturate, or choose a scaling",
            stacklevel=3,
        )
    fmt = recipe.format
    if (
        isinstance(fmt, Format)
        and recipe.scaling is Scaling.NONE
        and can_be_scaled(fmt)
        and fmt.smallest_positive >= _COARSE
        and any(Flags.NX in flags for flags in raised.values())
    ):
        warnings.warn(
            f"without a scale, {fmt} has no value between 0 and {fmt.smallest_positive:g}, where "
            "most trained weights lie; choose a scaling",
            stacklevel=3,
        )
