"""Converting a checkpoint's weights."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.atomic import PathLike, reporting_os_errors, write_atomically
from tilecast.checkpoint.quantizing import Quantizer, TensorPlan, tasks_of
from tilecast.checkpoint.recipe import Recipe, make_recipes
from tilecast.checkpoint.scheduling import Progress, Scheduler, counting, running_on
from tilecast.checkpoint.selection import Patterns, select
from tilecast.checkpoint.store import folders
from tilecast.checkpoint.store.encoding import Scaling, can_be_scaled
from tilecast.checkpoint.store.manifest import part_name
from tilecast.checkpoint.store.shards import SUFFIX, Checkpoint, open_checkpoint
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.checkpoint.store.writing import FilePlan, FileWriter, Piece, check_names, piece_of
from tilecast.control import Flags
from tilecast.errors import ArgumentError
from tilecast.formats import FloatFormat, Format, FormatLike
from tilecast.io.writing import refuse_overwriting
from tilecast.ops.blocks.slabs import Slab

_COARSE = 2**-4  # the least step of an integer, FP4 or FP6 type


@dataclass(frozen=True)
class Summary:
    """What `convert` did."""

    format: str
    scaling: str  # none, tensor, channel or block
    options: Mapping[str, Any]  # all, with the defaults filled in
    converted: Mapping[str, Flags]  # the flags that each tensor's elements raised
    copied: tuple[str, ...]
    bytes_before: int  # of all tensors, without headers
    bytes_after: int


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
    **options: Any,
) -> Summary:
    """Writes a checkpoint with its weights in `format`, and all else as it was.

    Args:
        source: A safetensors file, a model's folder or its index.
        destination: A .safetensors file, or a new folder if the source is a folder or an index.
        format: An element type or a block format. The bare name "hif4" is the block format.
        include: Patterns such as "*.mlp.*", of which a tensor's name must match one.
        exclude: Patterns of names to copy unchanged.
        min_ndim: Tensors with fewer axes are copied. By default 2, which spares norms and biases,
            but 0 for a float type of 16 bits or more without a scale.
        scheduler: A Dask scheduler's address or a `distributed.Client`; by default, threads.
        progress: Is called with the number of weights done and the number of all.
        options: `scaling` ("none", "tensor" or "channel"), the channels' `axis` and `scale_to`;
            `rounding`, `seed`, `saturate` and `profile` as for `tilecast.convert`; `axis`,
            `block_size` and `scale_rule` as for `tilecast.block_quantize`.
    """
    [recipe] = make_recipes([format], options, saturate=False)
    checkpoint = open_checkpoint(source)
    target, is_file = _check_destination(destination, checkpoint)
    if min_ndim is None:
        min_ndim = 0 if _is_wide_float(recipe) else 2
    chosen = select(checkpoint.tensors, include, exclude, min_ndim)
    jobs = {tensor.name: TensorPlan(tensor, [recipe]) for tensor in chosen}
    groups = [checkpoint.shards] if is_file else [[shard] for shard in checkpoint.shards]
    encodings = {name: job.encodings[0] for name, job in jobs.items()}
    plans = {shards[0].name: FilePlan(shards, encodings, recipe.options) for shards in groups}
    check_names(list(plans.values()))
    size = sum(plan.data_bytes for plan in plans.values())

    with running_on(scheduler) as runner:
        outcomes = runner.map(_convert_slab, tasks_of(list(jobs.values()), runner))
        run = _Run(checkpoint, jobs, outcomes, counting(progress, sum(t.size for t in chosen)))
        if is_file:
            run.write(target, *plans.values())
        else:
            with folders.write_folder_atomically(target) as draft:
                for name, plan in plans.items():
                    os.makedirs(os.path.dirname(os.path.join(draft, name)), exist_ok=True)
                    run.write(os.path.join(draft, name), plan)
                homes = {entry.name: name for name, plan in plans.items() for entry in plan.entries}
                folders.write_index(checkpoint, draft, homes, size)
                folders.copy_companions(checkpoint, draft)

    _warn_of_losses(recipe, run)
    return Summary(
        recipe.format.name,
        recipe.scaling.value,
        dict(recipe.options),
        run.flags,
        tuple(tensor.name for tensor in checkpoint.tensors if tensor.name not in jobs),
        sum(tensor.nbytes for tensor in checkpoint.tensors),
        size,
    )


class _Run:
    """Takes the outcomes of the slabs in their order, and puts them into files."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        jobs: Mapping[str, TensorPlan],
        outcomes: Iterator[_Outcome],
        advance: Callable[[int], None],
    ) -> None:
        self._checkpoint, self._jobs = checkpoint, jobs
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
        for slab in self._jobs[name].slabs():
            outcome = next(self._outcomes)
            for piece in outcome.pieces:
                writer.write(piece)
            self.flags[name] |= outcome.flags
            if outcome.loses_non_finite:
                self.non_finite[name] = None
            self._advance(slab.size)


def _convert_slab(tensor: Tensor, slab: Slab, quantizers: list[Quantizer]) -> _Outcome:
    [quantize] = quantizers
    encoding, weights = quantize.encoding, tensor.read(slab)
    parts = quantize(weights)
    # A scale that several slabs share is written by each of them, to the same place.
    pieces = [
        piece_of(part_name(tensor.name, part), values, encoding.part_slab(part, slab).first)
        for part, values in parts.items()
    ]
    loses = not _keeps_non_finite(quantize.recipe) and not np.isfinite(weights.to_numpy()).all()
    return _Outcome(pieces, parts["elements"].flags, loses)


def _is_wide_float(recipe: Recipe) -> bool:
    fmt = recipe.format
    return isinstance(fmt, FloatFormat) and fmt.bits >= 16 and recipe.scaling is Scaling.NONE


def _keeps_non_finite(recipe: Recipe) -> bool:
    fmt = recipe.format
    return isinstance(fmt, Format) and fmt.descriptor.has_infinity and not recipe.saturates


def _check_destination(destination: PathLike, checkpoint: Checkpoint) -> tuple[str, bool]:
    with reporting_os_errors("write", destination):
        target = os.fspath(destination)
    if not target or "\0" in target:
        raise ArgumentError(f"the output needs a name, not {target!r}")
    if target.lower().endswith(SUFFIX):
        refuse_overwriting(target, checkpoint.paths)
        if os.path.exists(target) and not os.path.isfile(target):
            raise ArgumentError(f"{target} exists and is not a regular file")
        return target, True
    if checkpoint.folder is None:
        raise ArgumentError(f"the output for one file must end in {SUFFIX}; got {target}")
    folders.check_free(target)
    return target, False


def _warn_of_losses(recipe: Recipe, run: _Run) -> None:
    """Of those that the user has not asked for, and would not see before the model runs."""
    if run.non_finite:
        warnings.warn(
            f"{_some(list(run.non_finite))} had NaN or infinite weights, which {recipe.format} "
            "does not keep as they were",
            stacklevel=3,
        )
    overflowed = [name for name, flags in run.flags.items() if Flags.OF in flags]
    if overflowed and not recipe.saturates:
        warnings.warn(
            f"{_some(overflowed)} overflowed {recipe.format}; saturate, or choose a scaling",
            stacklevel=3,
        )
    fmt = recipe.format
    if (
        isinstance(fmt, Format)
        and recipe.scaling is Scaling.NONE
        and can_be_scaled(fmt)
        and fmt.smallest_positive >= _COARSE
        and any(Flags.NX in flags for flags in run.flags.values())
    ):
        warnings.warn(
            f"without a scale, {fmt} has no value between 0 and {fmt.smallest_positive:g}, where "
            "most trained weights lie; choose a scaling",
            stacklevel=3,
        )


def _some(names: list[str]) -> str:
    return repr(names[0]) + (f" and {len(names) - 1} more tensors" if names[1:] else "")
