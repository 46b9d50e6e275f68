"""`tilecast quantize`"""

from typing import Annotated

import typer

from tilecast.cli.options import affine
from tilecast.cli.options.files import Reading, Writing
from tilecast.cli.options.groups import with_groups
from tilecast.cli.options.numeric import (
    DeviceOption,
    FromOption,
    JsonOption,
    RoundingOption,
    SaturateOption,
)
from tilecast.io.reading import open_source
from tilecast.ops.quantize import QUANTIZE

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
    given: affine.AffineOptions,
    rounding: RoundingOption = None,
    saturate: SaturateOption = True,
    device: DeviceOption = None,
    json: JsonOption = False,
    reading: Reading,
    writing: Writing,
) -> None:
    """Write round(x * multiplier + zero point) as S8 or U8, rounded once.

    The default rounding is RNE. NaN gives 0, and an infinity the end of the range.
    With --device it is the tile library's TQUANT, which rounds each step to FP32.
    """
    options = {"rounding": rounding, "saturate": saturate, "device": device}
    with open_source(input, source, reading) as x:
        affine.write_affine(QUANTIZE, x, to, options, given, output, writing, json)
