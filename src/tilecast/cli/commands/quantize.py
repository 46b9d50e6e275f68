"""`tilecast quantize`"""

from functools import partial
from typing import Annotated

import typer

from tilecast.cli.options import affine
from tilecast.cli.options.files import Reading, Writing, print_summary
from tilecast.cli.options.groups import with_groups
from tilecast.cli.options.numeric import FromOption, JsonOption, RoundingOption
from tilecast.control import get_rounding
from tilecast.io.reading import open_source
from tilecast.ops.quantize import quantize
from tilecast.plans.quantization import quantized_format

EXAMPLES = """
tilecast quantize x.bin q.bin --from fp32 --to s8 --multiplier 12.5 --zero-point -3
tilecast quantize x.npy q.bin --to u8 --multiplier 0x41480000 --rounding rna --no-saturate
tilecast quantize w.npy q.npy --to s8 --multiplier-file k.npy --axis 0
"""


@with_groups
def command(
    input: affine.InputArgument,
    output: affine.OutputArgument,
    *,
    source: FromOption = None,
    to: Annotated[str, typer.Option("--to", metavar="TYPE", help="s8 or u8.")],
    multiplier: affine.MultiplierOption = None,
    zero_point: affine.ZeroPointOption = None,
    multiplier_file: affine.MultiplierFileOption = None,
    zero_point_file: affine.ZeroPointFileOption = None,
    axis: affine.AxisOption = None,
    rounding: RoundingOption = None,
    saturate: Annotated[
        bool,
        typer.Option("--saturate/--no-saturate", help="Clamp, or wrap as TQUANT does by default."),
    ] = True,
    json: JsonOption = False,
    reading: Reading,
    writing: Writing,
) -> None:
    """Write round(x * multiplier + zero point) as S8 or U8, rounded once.

    The default rounding is RNE. NaN gives 0, and an infinity the end of the range.
    """
    fmt, mode = quantized_format(to), get_rounding(rounding)
    operation = partial(quantize, format=fmt, rounding=mode, saturate=saturate)
    given = affine.Parameters(multiplier, multiplier_file, zero_point, zero_point_file, axis)
    with open_source(input, source, reading) as x:
        result, how, details = affine.stream_affine(operation, x, fmt, given, output, writing)
    how += f", {mode}, {'saturating' if saturate else 'wrapping'}"
    print_summary(
        output, result, how, details | {"rounding": mode.name, "saturate": saturate}, json
    )
