"""The options that `report` and `convert` share for whole models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from tilecast.cli.output import progress

_STEPS = 10_000

ScalingOption = Annotated[
    str | None,
    typer.Option(
        "--scaling",
        metavar="HOW",
        help="Of a checkpoint's weights in an element type: none (the default), or a float scale "
        "for each tensor, channel, group or tile. --block-size is a group's length or a tile's "
        "side, by default 128.",
    ),
]
ScaleToOption = Annotated[
    float | None,
    typer.Option(
        "--scale-to",
        metavar="X",
        help="What --scaling makes of the largest weight: the type's largest value, or 15 in HiF8.",
    ),
]
ScaleFormatOption = Annotated[
    str | None,
    typer.Option(
        "--scale-format",
        metavar="TYPE",
        help="Of the scales of --scaling: fp32, bf16 or fp16. By default fp32, or with --target "
        "the model's type.",
    ),
]
ZeroPointOption = Annotated[
    bool | None,
    typer.Option(
        "--zero-point",
        help="Give each scale of 4-bit or 8-bit integers a zero point.",
    ),
]
PresetOption = Annotated[
    str | None,
    typer.Option(
        "--preset",
        metavar="TOOL",
        help="Scale and round as torchao, compressed-tensors or msmodelslim does.",
    ),
]
TargetOption = Annotated[
    str | None,
    typer.Option(
        "--target",
        metavar="LAYOUT",
        help="Quantize the linear layers for a framework: compressed-tensors (transformers, vLLM) "
        "or msmodelslim (vllm-ascend). By default the layout is one that only tilecast reads.",
    ),
]
ActivationBitsOption = Annotated[
    int | None,
    typer.Option(
        "--activation-bits",
        metavar="N",
        help="What the runtime of --target is to quantize activations to; 16 for not at all.",
    ),
]
IncludeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--include", metavar="PATTERN", help="Only tensors named like '*.mlp.*'. May be repeated."
    ),
]
ExcludeOption = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="PATTERN", help="Not these tensors. May be repeated."),
]
MinNdimOption = Annotated[
    int | None,
    typer.Option(
        "--min-ndim",
        metavar="N",
        help="Only tensors with at least N axes. The default of 2 spares norms and biases; it is "
        "0 when converting to an unscaled float of 16 bits or more.",
    ),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        "--scheduler",
        metavar="ADDRESS",
        help="Spread a checkpoint over the Dask cluster at tcp://HOST:PORT.",
    ),
]


@contextmanager
def share_done(description: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar for work whose amount is known only once it has begun."""
    with progress(description, _STEPS) as advance, _quiet_dask():
        shown = 0

        def show(done: int, total: int) -> None:
            nonlocal shown
            before, shown = shown, _STEPS * done // total
            advance(shown - before)

        yield show


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Its client logs a traceback for a lost scheduler, of which we give one plain message."""
    import logging

    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
