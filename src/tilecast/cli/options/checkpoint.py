"""What the commands share for whole models: their options, progress, and running `convert`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import or_
from typing import Any

from tilecast._support import progress
from tilecast._support.escaping import printable
from tilecast.cli.declaring import Bundle, option, switch
from tilecast.cli.output import print_json

_OWN_LAYOUT = (
    "is in a layout that only tilecast reads. A framework needs --target compressed-tensors or "
    "--target msmodelslim."
)

SCALING = [
    option(
        "--scaling",
        "HOW",
        "Give weights a float scale for each tensor, channel, token, group or tile, or none. By "
        "default integers of 8 or 16 bits have one for each channel, 4-bit and 6-bit types one "
        "for each group, and other types none. --block-size is a group's length or a tile's side, "
        "by default 128.",
    ),
    option(
        "--scale-to",
        "X",
        "Scale the largest weight to X. By default it is the type's largest value, or 15 for HiF8.",
        type=float,
    ),
    option(
        "--scale-format",
        "TYPE",
        "The type of float scales: fp32, bf16 or fp16. By default fp32, or with --target the "
        "model's type.",
    ),
    switch(
        "--zero-point", "Give each scale of 4-bit or 8-bit integers a zero point.", default=None
    ),
    option(
        "--preset", "TOOL", "Scale and round as torchao, compressed-tensors or msmodelslim does."
    ),
]
TARGET = [
    option(
        "--target",
        "LAYOUT",
        "Quantize the linear layers in a layout that frameworks load: compressed-tensors, "
        "msmodelslim or gpt-oss. By default the layout is one that only tilecast reads.",
    ),
    option(
        "--runtime",
        "NAME",
        "What is to load --target: transformers, vllm or vllm-ascend. By default transformers, but "
        "vllm-ascend for msmodelslim. What it would misread is refused.",
    ),
    option(
        "--activation-bits",
        "N",
        "Have the runtime of --target quantize activations to N bits. 16 leaves them as they are.",
        type=int,
    ),
    option(
        "--linear",
        "PATTERN",
        "State that these matrices are linear layers, in a family of models that tilecast does "
        "not know. May be repeated.",
        multiple=True,
    ),
]
INCLUDE = option(
    "--include", "PATTERN", "Only tensors named like '*.mlp.*'. May be repeated.", multiple=True
)
EXCLUDE = option(
    "--exclude",
    "PATTERN",
    "Leave out these tensors, such as lm_head. May be repeated.",
    multiple=True,
)
MIN_NDIM = option(
    "--min-ndim",
    "N",
    "Only tensors with at least N axes. The default of 2 spares norms and biases; it is 0 when "
    "converting to an unscaled float of 16 bits or more.",
    type=int,
)
SCHEDULER = option(
    "--scheduler", "ADDRESS", "Spread a checkpoint over the Dask cluster at tcp://HOST:PORT."
)

# What `convert` takes for a whole checkpoint only.
CHECKPOINT_OPTIONS = Bundle(
    "checkpoint_options", [*SCALING, *TARGET, INCLUDE, EXCLUDE, MIN_NDIM, SCHEDULER]
)


def convert_checkpoint(
    input: str, output: str, to: str, options: dict[str, Any], json: bool
) -> None:
    """Converts a model and prints what was done. `options` are those of `checkpoint.convert`."""
    from tilecast.checkpoint.converting import convert
    from tilecast.plans.scaling import describe_scaling

    with share_done(output) as show:
        done = convert(input, output, to, progress=show, **options)
    if done.needs_tilecast:
        print(f"Note: {printable(output)} {_OWN_LAYOUT}", file=sys.stderr)
    flags = str(reduce(or_, done.converted.values()))
    if json:
        each = {name: str(raised) for name, raised in done.converted.items()}
        facts = vars(done) | {"converted": each, "flags": flags}
        facts["unquantized"] = {name: x._asdict() for name, x in done.unquantized.items()}
        print_json({"input": input, "output": output, **facts})
        return
    count = len(done.converted)
    total = count + len(done.copied) + len(done.restored)
    layout = f" ({done.target}, {done.scheme})" if done.scheme else ""
    dropped = f"; {len(done.dropped)} tensors for activations dropped" if done.dropped else ""
    print(
        printable(
            f"{output}: {count} of {total} tensors in {done.format}{layout}, scaling: "
            f"{describe_scaling(done.scaling, done.options)}, {done.options['rounding'].upper()}; "
            f"{done.bytes_before:,} to {done.bytes_after:,} bytes; flags {flags}{dropped}"
        )
    )
    if done.runtime:
        print(f"For {done.runtime}, with {done.activation_bits}-bit activations.")
    for name, (size, reason) in done.unquantized.items():
        share = size / done.bytes_after
        print(printable(f"Not quantized, {share:.0%} of the output: {name} {reason}."))
    if done.second_copies:
        names = printable(", ".join(done.second_copies))
        print(f"Left out, as a second copy of the weights: {names}")


@contextmanager
def share_done(description: str) -> Iterator[Callable[[int, int], None]]:
    with progress.share_done(description) as show, _quiet_dask():
        yield show


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Hides the traceback that Dask's client logs for a lost scheduler; we report that plainly."""
    import logging

    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
