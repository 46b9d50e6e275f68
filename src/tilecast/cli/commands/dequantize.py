"""`tilecast dequantize`"""

from tilecast.cli.options import affine
from tilecast.cli.options.files import Reading, Writing
from tilecast.cli.options.groups import with_groups
from tilecast.cli.options.numeric import DeviceOption, FromOption, JsonOption, RoundingOption
from tilecast.io.reading import open_source
from tilecast.ops.quantize import DEQUANTIZE

EXAMPLES = """
tilecast dequantize q.bin y.bin --from s8 --multiplier 0.08 --zero-point -3
tilecast dequantize q.npy y.npy --multiplier-file k.npy --zero-point-file z.npy --axis 0
"""


@with_groups
def command(
    input: affine.InputArgument,
    output: affine.OutputArgument,
    *,
    source: FromOption = None,
    given: affine.AffineOptions,
    rounding: RoundingOption = None,
    device: DeviceOption = None,
    json: JsonOption = False,
    reading: Reading,
    writing: Writing,
) -> None:
    """Write (q - zero point) * multiplier as FP32, from S8 or U8, rounded once.

    The default rounding is RNE. To undo quantize, give the reciprocal of its multiplier.
    With --device it is the tile library's TDEQUANT, from S8 or S16, which rounds twice.
    """
    options = {"rounding": rounding, "device": device}
    with open_source(input, source, reading) as q:
        affine.write_affine(DEQUANTIZE, q, None, options, given, output, writing, json)
