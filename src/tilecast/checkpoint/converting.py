"""Converting a checkpoint's weights."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.atomic import PathLike, write_atomically
from tilecast._support.guesses import Advising
from tilecast.array import Array
from tilecast.checkpoint.layouts.config import model_dtype
from tilecast.checkpoint.layouts.families import family_of, with_numbers_as
from tilecast.checkpoint.layouts.layers import is_mask
from tilecast.checkpoint.layouts.opening import open_model
from tilecast.checkpoint.layouts.runtimes import Loader, get_runtime
from tilecast.checkpoint.layouts.target import TARGETS, Target, as_loaded, find_target, get_wish
from tilecast.checkpoint.output import Output, check_destination
from tilecast.checkpoint.quantizing import Quantizer, TensorPlan, tasks_of
from tilecast.checkpoint.scheduling import Progress, Scheduler, counting, running_on
from tilecast.checkpoint.selection import Patterns, first_and_count, select
from tilecast.checkpoint.statistics import is_nonzero
from tilecast.checkpoint.store.shards import Checkpoint
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.checkpoint.store.writing import FilePlan, FileWriter, Piece, Storage, in_own_layout
from tilecast.control import Flags
from tilecast.errors import ArgumentError
from tilecast.formats import FloatFormat, FormatLike
from tilecast.formats.catalog import BF16, FP16, FP32, FP64
from tilecast.ops.blocks.blocking import Slab
from tilecast.ops.convert import convert as convert_array
from tilecast.plans.blocks import BlockConversion
from tilecast.plans.conversion import Conversion
from tilecast.plans.recipe import (
    Defaults,
    Plan,
    Recipe,
    make_recipe,
    make_recipes,
    usual_for_weights,
)
from tilecast.plans.scaling import Scaling, can_be_scaled

_LARGE_SHARE = 0.01  # of the output, from which the summary lists tensors that stay unquantized


@dataclass(frozen=True)
class Summary(Advising):
    """What `convert` did."""

    format: str
    scaling: str  # none, tensor, channel, token, group, tile or block
    options: Mapping[str, Any]  # every option, with the defaults filled in
    converted: Mapping[str, Flags]  # the flags that each tensor's elements raised
    copied: tuple[str, ...]
    bytes_before: int  # of all tensors, without headers
    bytes_after: int
    target: str = "tilecast"
    scheme: str | None = None  # the target's name for the format
    needs_tilecast: bool = False  # no framework can load the output
    restored: tuple[str, ...] = ()  # not chosen, but quantized in a layout that the output lacks
    dropped: tuple[str, ...] = ()  # the source's scales for activations
    second_copies: tuple[str, ...] = ()  # files left out, as they hold the same weights again
    runtime: str | None = None
    activation_bits: int | None = None
    # With a target: the large tensors that were copied, as patterns such as "layers.*.wte.weight".
    unquantized: Mapping[str, "Unquantized"] = field(default_factory=dict)
    load_failure: str | None = None  # set if the runtime will stop with an error on the output


class Unquantized(NamedTuple):
    size: int  # in bytes
    reason: str


class _Outcome(NamedTuple):
    """Of one slab. The two counts are taken only where `_may_flush`."""

    pieces: list[Piece]
    flags: Flags
    kept: int  # weights that are not zero in the output
    flushed: int  # weights that became zero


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
    runtime: str | None = None,
    activation_bits: int | None = None,
    linear: Patterns = (),
    **options: Any,
) -> Summary:
    """Writes a checkpoint with its weights in `format`, and everything else as it was.

    Integers, FP4 and FP6 get scales by default. If a weight would overflow, a NaN or an infinity
    would be lost, or most of a tensor would become zero, nothing is written and the error names
    the tensor.

    Args:
        source: A safetensors file, a model's folder or its index. It may be quantized already.
        destination: A .safetensors file, or a new folder if the source is a folder or an index.
        format: An element type or a block format, maybe with options, as in "int4:group".
            It may also be a target's name for a scheme, such as "W8A8_DYNAMIC".
        include: Patterns such as "*.mlp.*", of which a tensor's name must match one.
        exclude: Patterns of names to copy unchanged, such as "lm_head".
        min_ndim: Tensors with fewer axes are copied. By default 2, which spares norms and biases,
            but 0 for a float type of 16 bits or more without a scale.
        scheduler: A Dask scheduler's address or a `distributed.Client`; by default, threads.
        progress: Is called with the number of weights done and the number of all.
        target: "compressed-tensors", "msmodelslim" or "gpt-oss" quantizes the linear layers in a
            layout that frameworks load. By default the layout is tilecast's own.
        runtime: What is to load the target: "transformers", "vllm" or "vllm-ascend". By default
            transformers, but vllm-ascend for msmodelslim. What it would misread is refused.
        activation_bits: What the runtime is to quantize activations to; 16 for not at all.
        linear: Patterns that state which matrices are linear layers, where tilecast does not know.
        options: `scaling` ("none", "tensor", "channel", "token", "group" or "tile") with its
            `axis`, `block_size`, `scale_to`, `scale_format` and `zero_point`; another tool's
            `preset`; `rounding`, `seed`, `saturate` and `profile` as for `tilecast.convert`;
            `axis`, `block_size` and `scale_rule` as for `tilecast.block_quantize`.
    """
    format, target, activation_bits = get_wish(format, target, activation_bits)
    of_targets = {"runtime": runtime, "activation_bits": activation_bits, "linear": linear or None}
    if target is None and (given := [x for x, value in of_targets.items() if value is not None]):
        raise ArgumentError(f"{given[0]} goes with a target, such as compressed-tensors")
    checkpoint = open_model(source)
    path = check_destination(destination, checkpoint, target)
    loader = None
    if target is not None:
        layout = TARGETS[target]
        loader = Loader(
            get_runtime(runtime, layout), layout, family_of(checkpoint, linear), checkpoint
        )
    usual = usual_for_weights if loader is None else loader.usual
    [recipe] = make_recipes([format], options, Defaults(usual=usual))

    goal = load_failure = None
    if loader is None:
        selected = _select_for_own_layout(checkpoint, recipe, include, exclude, min_ndim)
    else:
        why_unfit = partial(loader.why_unfit, fmt=recipe.format)
        least = 2 if min_ndim is None else min_ndim
        selected = select(checkpoint.tensors, include, exclude, least, loader.is_spared, why_unfit)
        checkpoint, selected = as_loaded(loader, selected)
        goal = find_target(loader, recipe, activation_bits, selected)
        load_failure = loader.load_failure(goal.scheme, recipe, goal.activation_bits, selected)

    tensors, dtype = checkpoint.tensors, model_dtype(checkpoint)
    chosen = {tensor.name: TensorPlan(tensor, [recipe]) for tensor in selected}
    plain = make_recipe(dtype, Scaling.NONE, {})
    rewritten = {
        tensor.name: TensorPlan(tensor, [plain])
        for tensor in tensors
        if tensor.name not in chosen and not _can_be_copied(tensor, goal)
    }
    restored = {name: job for name, job in rewritten.items() if not _is_transposed(job.tensor)}
    storages = _own_storages(chosen) if goal is None else goal.storages(chosen)
    storages |= _own_storages(rewritten)
    output = Output(path, checkpoint, storages, goal)

    plans = chosen | rewritten
    jobs = {tensor.name: plans[tensor.name] for tensor in tensors if tensor.name in plans}
    with running_on(scheduler) as runner:
        tasks = (
            (tensor, slab, quantize, storages[tensor.name], _may_flush(*jobs[tensor.name].recipes))
            for tensor, slab, [quantize] in tasks_of(list(jobs.values()), runner)
        )
        advance = counting(progress, sum(job.tensor.size for job in jobs.values()))
        run = _Run(checkpoint, jobs, storages, runner.map(_convert_slab, tasks), advance)
        output.write(run.write)

    if restored:
        warnings.warn(
            f"{first_and_count(list(restored))} could not stay quantized as before, and became "
            f"{dtype}",
            stacklevel=3,  # `publish` has wrapped this function
        )
    if load_failure:
        warnings.warn(load_failure, stacklevel=2)
    floats = [x for x in tensors if x.name not in chosen and not x.is_calibration]
    return Summary(
        format=recipe.format.name,
        scaling=recipe.scaling.value,
        options=recipe.options,
        converted={name: run.flags[name] for name in chosen},
        copied=tuple(x.name for x in floats if x.name not in restored),
        bytes_before=sum(tensor.nbytes for tensor in tensors),
        bytes_after=output.size,
        target=target or "tilecast",
        scheme=None if goal is None else goal.scheme.name,
        needs_tilecast=output.needs_tilecast,
        restored=tuple(restored),
        dropped=tuple(tensor.name for tensor in tensors if tensor.is_calibration),
        second_copies=output.second_copies,
        runtime=None if loader is None else loader.runtime.value,
        activation_bits=None if goal is None else goal.activation_bits,
        unquantized={} if loader is None else _unquantized(loader, recipe, floats, output.size),
        load_failure=load_failure,
    )


def _select_for_own_layout(
    checkpoint: Checkpoint,
    recipe: Recipe,
    include: Patterns,
    exclude: Patterns,
    min_ndim: int | None,
) -> list[Tensor]:
    if recipe.is_unfit_for_weights and not recipe.is_scaling_given:
        raise ArgumentError(
            f"{recipe.format} takes no scale, and without one it cannot hold small weights of "
            f"either sign; choose a type such as int8, or {recipe.spec} to cast them anyway"
        )
    if not _is_wide_float(recipe):
        return select(
            checkpoint.tensors, include, exclude, 2 if min_ndim is None else min_ndim, is_mask
        )

    def is_wide_on_purpose(tensor: Tensor) -> bool:
        """A quantized model keeps some vectors in FP32, such as the biases of its routers."""
        keeps_vectors = checkpoint.layout is not None and min_ndim is None
        return keeps_vectors and len(tensor.shape) < 2 and tensor.stored.format == FP32

    least = 0 if min_ndim is None else min_ndim
    return select(checkpoint.tensors, include, exclude, least, is_wide_on_purpose)


def _unquantized(
    loader: Loader, recipe: Recipe, floats: Sequence[Tensor], total: int
) -> dict[str, Unquantized]:
    """The kinds of tensor that take up much of the output, the largest first."""
    kinds: dict[str, list[Tensor]] = {}
    for tensor in floats:
        if tensor.holds_weights and len(tensor.shape) > 1:
            kinds.setdefault(with_numbers_as("*", tensor.name), []).append(tensor)
    found, width = {}, model_dtype(loader.checkpoint).bits // 8
    for pattern, tensors in kinds.items():
        size = sum(x.size * width if x.is_scaled else x.nbytes for x in tensors)
        if size >= _LARGE_SHARE * total:
            reason = loader.why_float(tensors, recipe.format)
            found[pattern if len(tensors) > 1 else tensors[0].name] = Unquantized(size, reason)
    return dict(sorted(found.items(), key=lambda item: -item[1].size))


def _can_be_copied(tensor: Tensor, goal: Target | None) -> bool:
    """A model has one layout, so a tensor that is quantized in another cannot stay as it is."""
    is_ours = tensor.encoding is not None and tensor.encoding.is_opaque and tensor.holds_weights
    is_foreign = tensor.scheme is not None or (is_ours and goal is not None)
    return not (is_foreign or _is_transposed(tensor))


def _is_transposed(tensor: Tensor) -> bool:
    return tensor.parts["elements"].column_step is not None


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
        [recipe], kept, flushed = self._jobs[name].recipes, 0, 0
        for slab in self._jobs[name].slabs():
            outcome = next(self._outcomes)
            _check_overflow(name, recipe, outcome.flags)
            for piece in outcome.pieces:
                writer.write(piece)
            self.flags[name] |= outcome.flags
            kept, flushed = kept + outcome.kept, flushed + outcome.flushed
            self._advance(slab.size)
        if flushed > kept:
            raise ArgumentError(
                f"most weights of {name!r} are too small for {recipe.format}, and would become "
                f"zero; {_remedy(recipe)}, or choose {recipe.format}:none to cast them anyway"
            )


def _convert_slab(
    tensor: Tensor, slab: Slab, quantize: Quantizer, storage: Storage, counts_zeros: bool
) -> _Outcome:
    weights = tensor.read(slab, refuse_nan_scales=tensor.scheme is not None)
    parts = quantize(weights)
    elements = parts["elements"]
    if _loses_non_finite(weights, elements, quantize.plan):
        raise ArgumentError(
            f"{tensor.name!r} has a weight that is NaN, infinite or beyond FP32, which "
            f"{quantize.encoding.format} cannot keep; repair the tensor, or exclude it"
        )
    kept = flushed = 0
    if counts_zeros:
        negative_zero = convert_array(-0.0, elements.format).codes
        kept = int(np.count_nonzero(elements.codes & ~negative_zero))
        if 2 * kept < slab.size:  # otherwise few became zero, and the second count is saved
            flushed = int(np.count_nonzero(is_nonzero(weights.to_numpy()))) - kept
    return _Outcome(storage.pieces(parts, slab), elements.flags, kept, flushed)


def _loses_non_finite(weights: Array, elements: Array, plan: Plan) -> bool:
    if isinstance(plan, BlockConversion):
        return Flags.NV in elements.flags  # the whole block has become NaN
    if isinstance(plan, Conversion):
        if plan.saturate:  # the user asked for infinities to be clamped
            return bool(np.isnan(weights.to_numpy()).any())
        if plan.destination.descriptor.has_infinity:
            return False
    elif weights.format == FP64:
        weights = convert_array(weights, FP32)  # as the scaling does
    fmt, codes = weights.format, weights.codes
    if fmt in (BF16, FP16, FP32):  # without decoding: each sign's finite codes come first
        positive = codes.view(f"i{codes.itemsize}").max()
        return int(positive) > fmt.max_code or int(codes.max()) > fmt.min_code
    return not np.isfinite(weights.to_numpy()).all()


def _check_overflow(name: str, recipe: Recipe, flags: Flags) -> None:
    """Without a scale, an overflow gives a NaN, an infinity or a wrapped integer."""
    overflows = Flags.OF in flags or (Flags.NV in flags and recipe.is_unfit_for_weights)
    if overflows and recipe.scaling is Scaling.NONE and "saturate" not in recipe.given:
        raise ArgumentError(
            f"{name!r} has a weight that is too large for {recipe.format}; {_remedy(recipe)}, or "
            "clamp its weights with saturate (--saturate)"
        )


def _remedy(recipe: Recipe) -> str:
    assert isinstance(recipe.plan, Conversion)
    fmt = recipe.plan.destination
    if can_be_scaled(fmt) and fmt.bits < 16:
        return f"give it scales with {fmt}:channel, exclude it"
    return "choose a wider type, exclude it"


def _is_wide_float(recipe: Recipe) -> bool:
    fmt = recipe.format
    return isinstance(fmt, FloatFormat) and fmt.bits >= 16 and recipe.scaling is Scaling.NONE


def _may_flush(recipe: Recipe) -> bool:
    """True for a narrow float, such as E4M3, that has no scale only because that is the default."""
    is_unscaled = recipe.scaling is Scaling.NONE and not recipe.is_scaling_given
    return is_unscaled and not _is_wide_float(recipe)
