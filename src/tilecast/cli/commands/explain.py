"""`tilecast explain`"""

from collections.abc import Sequence
from typing import Any

from tilecast._support.escaping import printable
from tilecast.cli import checkpoints
from tilecast.cli.declaring import Argument, allow_only, define, option, refuse_given
from tilecast.cli.options import affine, blocks
from tilecast.cli.options import golden as shared
from tilecast.cli.options.files import READING, file_options, overlay
from tilecast.cli.options.numeric import FROM, JSON
from tilecast.cli.output import print_json
from tilecast.errors import ArgumentError
from tilecast.golden.explaining import diagnose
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

_GOLDEN = [
    option("--golden", "FILE", "Trace the output's values to their places in this file."),
    option("--format", "TYPE", "The type of the output and its golden."),
]
_OF_OUTPUT = file_options("dump", ReadOptions, "out", of="the output", without=["valid"])


@define(
    Argument("files", "INPUT... OUTPUT", "What the kernel read, and what it wrote.", nargs=-1),
    options={
        "Options": [JSON],
        "Given inputs and an output: the operation": [FROM, *shared.OPERATION],
        "The operation's parameters": [affine.PARAMETERS],
        "The operation's blocks and matrices": [
            *shared.BLOCKS,
            blocks.scale_file_option("out-", "The output's"),
            shared.RIGHT_OPERAND,
        ],
        "Given an output and its golden": _GOLDEN,
        "Given a model and a quantized one": [checkpoints.SELECTION],
        "The files of arrays": [READING],
        "The output file alone": [_OF_OUTPUT],
    },
    examples=EXAMPLES,
)
def command(
    files: Sequence[str],
    json: bool,
    dump: ReadOptions,
    out_scale_file: str | None,
    golden: str | None,
    format: str | None,
    selection: dict[str, Any],
    **operation: Any,
) -> int:
    """Find out why a device's output of an operation differs.

    Give the options that the kernel was meant to follow. It tries other rounding modes,
    saturation, flushing, hops through other types, faults in the parameters, layouts and padding,
    alone and in pairs. Exits with 0 if the output matches as it is, and with 1 if not.

    Given only the output and its --golden, it says where misplaced values came from.

    Given a model and a quantized one, it finds the scale rule and the rounding between them.
    """
    if checkpoints.are_checkpoints(files, selection):
        allow_only([JSON, checkpoints.SELECTION], checkpoints.NOT_FOR_CHECKPOINTS)
        return checkpoints.compare_checkpoints("explain", files, selection, json)
    refuse_given([checkpoints.SELECTION], checkpoints.ONLY_FOR_CHECKPOINTS)

    if golden is None and format is not None and len(files) == 2:  # in the order of verify
        files, golden = files[:1], files[1]
    if golden is not None:
        allow_only(
            [*_GOLDEN, FROM, shared.TO, JSON, READING, _OF_OUTPUT],
            "describes an operation; with a golden, explain takes one output and no input",
        )
        types = {format, operation["source"], operation["to"]} - {None}
        if len(files) != 1 or len(types) > 1:
            raise ArgumentError(
                "with a golden, explain takes one output, one --format and no input"
            )
        from tilecast.golden.locating import trace

        reading, fmt = operation["reading"], next(iter(types), None)
        return _printed(trace(files[0], golden, fmt, overlay(reading, dump), reading), json)
    if format is not None:
        raise ArgumentError("--format goes with --golden; an operation takes --from and --to")

    if len(files) < 2:
        raise ArgumentError("explain takes each input of the operation, and then its output")
    request = shared.read_request({"scale_file": out_scale_file}, **operation)
    return _printed(diagnose(request, files[:-1], files[-1], dump), json)


def _printed(result: Any, json: bool) -> int:
    """Prints the report, and returns the exit status."""
    if json:
        print_json(result.to_dict())
    else:
        print("\n".join(map(printable, str(result).split("\n"))))
    return 0 if result else 1
