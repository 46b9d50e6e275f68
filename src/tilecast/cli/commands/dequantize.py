"""`tilecast dequantize`"""

from tilecast.cli.declaring import define
from tilecast.cli.options import affine
from tilecast.cli.options.files import READING, WRITING
from tilecast.cli.options.numeric import DEVICE, FROM, JSON, ROUNDING
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.ops.quantize import DEQUANTIZE

EXAMPLES = """
tilecast dequantize q.bin y.bin --from s8 --multiplier 0.08 --zero-point -3
tilecast dequantize q.npy y.npy --multiplier-file k.npy --zero-point-file z.npy --axis 0
"""


@define(
    affine.INPUT,
    affine.OUTPUT,
    options={
        "Options": [FROM, affine.AFFINE, ROUNDING, DEVICE, JSON],
        "The input file": [READING],
        "The output file": [WRITING],
    },
    examples=EXAMPLES,
)
def command(
    input: str,
    output: str,
    source: str | None,
    given: affine.Affine,
    rounding: str | None,
    device: str | None,
    json: bool,
    reading: ReadOptions,
    writing: WriteOptions,
) -> None:
    """Write (q - zero point) * multiplier as FP32, from S8 or U8, rounded once.

    The default rounding is RNE. To undo quantize, give the reciprocal of its multiplier.
    With --device it is the tile library's TDEQUANT, from S8 or S16, which rounds twice.
    """
    options = {"rounding": rounding, "device": device}
    has_scale = "multiplier" in given.parameters
    with open_source(input, source, reading, check_scales=not has_scale) as q:
        affine.write_affine(DEQUANTIZE, q, None, options, given, output, writing, json)
