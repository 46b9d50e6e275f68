"""`tilecast quantize`"""

import os

from tilecast.cli.declaring import define, option, switch
from tilecast.cli.options import affine
from tilecast.cli.options.files import READING, WRITING
from tilecast.cli.options.numeric import DEVICE, FROM, JSON, ROUNDING
from tilecast.errors import ArgumentError
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.ops.quantize import QUANTIZE

EXAMPLES = """
tilecast quantize x.bin q.bin --from fp32 --to s8 --multiplier 12.5 --zero-point -3
tilecast quantize x.npy q.bin --to u8 --multiplier 0x41480000 --rounding rna --no-saturate
tilecast quantize w.npy q.npy --to s8 --multiplier-file k.npy --axis 0
"""


@define(
    affine.INPUT,
    affine.OUTPUT,
    options={
        "Options": [
            FROM,
            option("--to", "TYPE", "s8 or u8.", required=True),
            affine.AFFINE,
            ROUNDING,
            switch("--saturate/--no-saturate", "Clamp to the type's range.", default=True),
            DEVICE,
            JSON,
        ],
        "The input file": [READING],
        "The output file": [WRITING],
    },
    examples=EXAMPLES,
)
def command(
    input: str,
    output: str,
    source: str | None,
    to: str,
    given: affine.Affine,
    rounding: str | None,
    saturate: bool,
    device: str | None,
    json: bool,
    reading: ReadOptions,
    writing: WriteOptions,
) -> None:
    """Write round(x * multiplier + zero point) as S8 or U8, rounded once.

    The multiplier must be given. The default rounding is RNE. NaN gives 0, and an infinity gives
    the end of the range.
    With --device it is the tile library's TQUANT, which rounds each step to FP32.
    """
    if os.path.isdir(input):
        raise ArgumentError(
            f"{input} is a folder, and quantize takes one array; quantize a model with "
            f"tilecast convert {input} {output} --to {to}"
        )
    options = {"rounding": rounding, "saturate": saturate, "device": device}
    with open_source(input, source, reading) as x:
        affine.write_affine(QUANTIZE, x, to, options, given, output, writing, json)
