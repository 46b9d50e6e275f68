"""`tilecast dequantize`"""

from functools import partial

from tilecast.cli.options import affine
from tilecast.cli.options.files import Reading, Writing, print_summary
from tilecast.cli.options.groups import with_groups
from tilecast.cli.options.numeric import FromOption, JsonOption, RoundingOption
from tilecast.control import get_rounding
from tilecast.io.reading import open_source
from tilecast.ops.quantize import dequantize
from tilecast.plans.quantization import quantized_format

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
    multiplier: affine.MultiplierOption = None,
    zero_point: affine.ZeroPointOption = None,
    multiplier_file: affine.MultiplierFileOption = None,
    zero_point_file: affine.ZeroPointFileOption = None,
    axis: affine.AxisOption = None,
    rounding: RoundingOption = None,
    json: JsonOption = False,
    reading: Reading,
    writing: Writing,
) -> None:
    """Write (q - zero point) * multiplier as FP32, from S8 or U8, rounded once.

    The default rounding is RNE. To undo quantize, give the reciprocal of its multiplier.
    """
    mode = get_rounding(rounding)
    given = affine.Parameters(multiplier, multiplier_file, zero_point, zero_point_file, axis)
    with open_source(input, source, reading) as q:
        result, how, details = affine.stream_affine(
            partial(dequantize, rounding=mode),
            q,
            quantized_format(q.format),
            given,
            output,
            writing,
        )
    print_summary(output, result, f"{how}, {mode}", details | {"rounding": mode.name}, json)
