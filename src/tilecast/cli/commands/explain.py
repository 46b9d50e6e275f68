"""`tilecast explain`"""

from typing import Annotated

import typer

from tilecast._support.escaping import printable
from tilecast.cli.checkpoints import or_checkpoints
from tilecast.cli.misplaced import or_misplaced
from tilecast.cli.options import affine, products
from tilecast.cli.options import blocks as block_options
from tilecast.cli.options import golden as shared
from tilecast.cli.options.files import FileOptions, Reading
from tilecast.cli.options.groups import with_groups
from tilecast.cli.options.numeric import FromOption, JsonOption
from tilecast.cli.output import print_json
from tilecast.errors import ArgumentError
from tilecast.golden.explaining.api import diagnose
from tilecast.golden.request import Request
from tilecast.io.options import ReadOptions

EXAMPLES = """
tilecast explain x.bin output.bin --from fp32 --to bf16
tilecast explain x.bin output.bin --from fp32 --to hif8 --shape 4x128 --valid 4x65
tilecast explain x.bin q.bin --from fp16 --to s8 --multiplier 0.1 --zero-point -3
tilecast explain x.bin y.bin product.bin --op multiply --from fp16
tilecast explain x.bin y.bin --from bf16 --to mxfp4 --shape 16x128
tilecast explain output.bin --golden golden.bin --format fp16 --shape 64x64
tilecast explain a.bin b.bin output.bin --op matmul --from fp16 --shape 64x128x64
tilecast explain model/ model-quantized/
"""


@or_checkpoints("explain")
@or_misplaced
@with_groups
def command(
    files: Annotated[
        list[str],
        typer.Argument(metavar="INPUT... OUTPUT", help="What the kernel read, and what it wrote."),
    ],
    *,
    source: FromOption = None,
    to: shared.ToOption = None,
    operation: shared.OperationOption = None,
    numerics: shared.NumericOptions,
    given: affine.ParameterOptions,
    block_size: block_options.BlockSizeOption = None,
    scale_rule: block_options.ScaleRuleOption = None,
    tensor_scale: block_options.TensorScaleOption = None,
    out_scale_file: Annotated[
        str | None, block_options.scale_file_option("out-", "The output's")
    ] = None,
    quirks: shared.QuirkOption = None,
    pad: shared.PadOption = "0",
    json: JsonOption = False,
    reading: Reading,
    dump: Annotated[ReadOptions, FileOptions("out", of="the output", without=("valid",))],
    scale_file: block_options.ScaleFileOptions,
    right: products.RightOperandOptions,
) -> None:
    """Find out why a device's output of an operation differs.

    Give the options that the kernel was meant to follow. It tries other rounding modes,
    saturation, flushing, hops through other types, faults in the parameters, layouts and padding,
    alone and in pairs. Exits with 0 if the output matches as it is, and with 1 if not.

    Given only the output and its --golden, it says where misplaced values came from.

    Given a model and a quantized one, it finds the scale rule and the rounding between them.
    """
    if len(files) < 2:
        raise ArgumentError("explain takes each input of the operation, and then its output")
    settings = numerics | given.parameters | right | products.scale_settings(scale_file)
    settings |= {"block_size": block_size, "scale_rule": scale_rule, "scale_file": out_scale_file}
    if tensor_scale is not None:
        settings["tensor_scale"] = affine.read_multiplier(tensor_scale)
    settings |= given.axis_of(Request.of(operation, to, (), **settings))
    request = Request.of(operation, to, quirks or (), **settings)
    explanation = diagnose(
        files[:-1], files[-1], source, request, shared.read_pad(pad), reading, dump
    )
    if json:
        print_json(explanation.to_dict())
    else:
        print("\n".join(map(printable, str(explanation).split("\n"))))
    raise typer.Exit(0 if explanation else 1)
