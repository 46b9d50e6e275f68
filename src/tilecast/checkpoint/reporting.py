"""Measuring what formats do to a checkpoint's weights."""

import os
from collections.abc import Iterable
from typing import Any

from tilecast._support.atomic import PathLike
from tilecast.checkpoint.layouts.layers import is_mask
from tilecast.checkpoint.layouts.opening import open_model
from tilecast.checkpoint.quantizing import Quantizer, TensorPlan, tasks_of
from tilecast.checkpoint.results import Report, Result
from tilecast.checkpoint.scheduling import Progress, Scheduler, counting, running_on
from tilecast.checkpoint.selection import Patterns, natural_order, select
from tilecast.checkpoint.specs import make_recipes
from tilecast.checkpoint.statistics import Reference, Statistics
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.control import Flags
from tilecast.formats import FormatLike
from tilecast.ops.blocks.slabs import Slab


def report(
    path: PathLike,
    formats: FormatLike | Iterable[FormatLike],
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    min_ndim: int = 2,
    scheduler: Scheduler = None,
    progress: Progress = None,
    **options: Any,
) -> Report:
    """What each format would do to each tensor of a safetensors file or a model's folder.

    Args:
        formats: Element types and block formats, in a list or between commas. A name may carry
            options of its own, as in "hif8:channel" and "mxfp4:scale_rule=ceil".
        include: Patterns such as "*.mlp.*", of which a tensor's name must match one.
        exclude: Patterns of names to leave out.
        min_ndim: Tensors with fewer axes, such as norms and biases, are left out.
        scheduler: A Dask scheduler's address or a `distributed.Client`; by default, threads.
        progress: Is called with the number of weights done and the number of all.
        options: Those of `convert`, each for the formats that take it. Here `saturate` is on
            unless it is turned off.
    """
    listed = formats.split(",") if isinstance(formats, str) else formats
    recipes = make_recipes(
        list(listed) if isinstance(listed, Iterable) else [listed], options, True
    )
    checkpoint = open_model(path)
    tensors = select(checkpoint.tensors, include, exclude, min_ndim, is_mask)
    jobs = [TensorPlan(tensor, recipes) for tensor in tensors]
    advance = counting(progress, sum(tensor.size for tensor in tensors))

    sums: dict[str, list[Statistics]] = {}
    with running_on(scheduler) as runner:
        measured = runner.map(_measure, tasks_of(jobs, runner))
        for job in jobs:
            totals = [Statistics(bits=encoding.bits) for encoding in job.encodings]
            for _ in job.slabs():
                more = next(measured)
                totals = [total + part for total, part in zip(totals, more, strict=True)]
                advance(more[0].weights)
            sums[job.tensor.name] = totals
    checkpoint.check_unchanged()

    shapes = {tensor.name: tensor.shape for tensor in sorted(tensors, key=natural_order)}
    results = tuple(
        Result(
            recipe.format.name,
            recipe.label,
            recipe.scaling.value,
            dict(recipe.options),
            {name: sums[name][place] for name in shapes},
        )
        for place, recipe in enumerate(recipes)
    )
    skipped = tuple(tensor.name for tensor in checkpoint.tensors if tensor.name not in shapes)
    return Report(os.fspath(path), shapes, results, skipped, tuple(checkpoint.paths))


def _measure(tensor: Tensor, slab: Slab, quantizers: list[Quantizer]) -> list[Statistics]:
    weights = tensor.read(slab)
    reference = Reference(weights.to_numpy())

    def measure(quantize: Quantizer) -> Statistics:
        parts = quantize(weights, element_flags=True)
        flags = parts["elements"].element_flags
        assert flags is not None
        values = quantize.encoding.decode(parts).to_numpy()
        return reference.compare(values, flags & Flags.OF.value)

    return [measure(quantize) for quantize in quantizers]
