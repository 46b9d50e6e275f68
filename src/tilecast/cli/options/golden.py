"""What `generate` and `explain` share: the options that say what a kernel is meant to compute."""

from dataclasses import replace
from typing import Any

import click

from tilecast._support.arguments import alternatives, parse_integer
from tilecast.cli.declaring import Bundle, option
from tilecast.cli.options import affine, blocks
from tilecast.cli.options.files import file_option
from tilecast.cli.options.numeric import declare
from tilecast.errors import ArgumentError
from tilecast.golden.request import Request
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.program.devices import RECORDS

_PLACEMENT = ("layout", "fractal")


def _of_every_operation() -> list[click.Option]:
    """One option for each keyword of any operation. Its help names them if they are few."""
    options: dict[str, click.Option] = {}
    for keyword in (keyword for records in RECORDS.values() for keyword in records.options):
        if keyword.name not in options:
            owners = [
                x.name for x in RECORDS.values() if keyword.name in (y.name for y in x.options)
            ]
            note = f"For {alternatives(owners)}." if len(owners) < 6 else ""
            options[keyword.name] = declare(keyword, note)
    return list(options.values())


TO = option("--to", "TYPE", "The result's type; arithmetic needs none.")
OPERATION: list[click.Option | Bundle] = [
    TO,
    option(
        "--op",
        "NAME",
        f"{alternatives(RECORDS)}. By default the first that has the given options.",
        name="operation",
    ),
    Bundle("numerics", _of_every_operation()),
    option(
        "--quirk",
        "NAME",
        "A departure from the reference, as explain names it, such as via-fp16 or flush-results. "
        "May be repeated.",
        name="quirks",
        multiple=True,
    ),
    option(
        "--pad",
        "CODE",
        "What the result holds outside the valid region, such as 0x7f.",
        default="0",
    ),
]
BLOCKS: list[click.Option | Bundle] = [
    blocks.BLOCK_SIZE,
    blocks.SCALE_RULE,
    blocks.TENSOR_SCALE,
    blocks.SCALE_PLACEMENT,
]
RIGHT_OPERAND = Bundle(
    "right",
    [
        *(file_option(name, "b", "a product's operand B") for name in _PLACEMENT),
        *(file_option(name, "b-scale", "the block scales of B") for name in _PLACEMENT),
    ],
)


def read_request(
    settings: dict[str, Any],
    *,
    source: str | None,
    to: str | None,
    operation: str | None,
    numerics: dict[str, Any],
    quirks: tuple[str, ...],
    pad: str,
    given: affine.Affine,
    block_size: int | None,
    scale_rule: str | None,
    tensor_scale: str | None,
    scale_file: WriteOptions,
    right: dict[str, Any],
    reading: ReadOptions,
) -> Request:
    """The request that the shared options make, with a command's own `settings`."""
    settings = settings | numerics | given.parameters | right
    settings |= {"block_size": block_size, "scale_rule": scale_rule}
    settings |= {f"scale_{name}": getattr(scale_file, name) for name in _PLACEMENT}
    if tensor_scale is not None:
        settings["tensor_scale"] = affine.read_multiplier(tensor_scale)
    if (code := parse_integer(pad)) is None:
        raise ArgumentError(f"--pad takes a code, such as 0 or 0x7f, not {pad[:40]!r}")
    request = Request.of(operation, source, to, settings, quirks, reading, code)
    if scale_file != WriteOptions() and not (request.is_product or request.block_format):
        raise ArgumentError("--scale-layout and --scale-fractal go with a block format")
    if given.axis is not None and request.takes_axis:
        return replace(request, settings={**request.settings, "axis": given.axis})
    given.refuse_idle_axis("a block format, a sum, ")
    return request
