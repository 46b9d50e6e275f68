"""`tilecast convert`"""

from typing import Any

from tilecast.cli.commands.convert.checkpoint import (
    convert_checkpoint,
    is_checkpoint,
    keeping_tensor_name,
)
from tilecast.cli.commands.convert.elements import convert_elements
from tilecast.cli.commands.convert.request import Request, refuse
from tilecast.cli.declaring import Argument, define, option, switch
from tilecast.cli.options import blocks as block_options
from tilecast.cli.options.checkpoint import CHECKPOINT_OPTIONS
from tilecast.cli.options.files import READING, WRITING
from tilecast.cli.options.numeric import AXIS, DEVICE, FROM, JSON, PROFILE, ROUNDING, SATURATE
from tilecast.errors import ArgumentError
from tilecast.formats.blocks import find_block_format

EXAMPLES = """
tilecast convert x.bin golden.bin --from fp32 --to hif8 --rounding rna --saturate
tilecast convert x.npy golden.bin --to e2m1 --out-layout nz
tilecast convert acc.bin y.csv --from fp32 --to fp16 --shape 32x64 --layout nz --fractal 16
tilecast convert model.safetensors w.bin --tensor model.norm.weight --to e4m3
tilecast convert x.bin w.bin --from bf16 --to mxfp4 --shape 64x256
tilecast convert w.bin y.npy --from mxfp4 --to fp32 --shape 64x256
tilecast convert model/ model-mxfp4/ --to mxfp4 --exclude '*embed*'
tilecast convert model.safetensors small.safetensors --to hif8 --scaling channel
tilecast convert model/ model-nvfp4/ --to nvfp4 --target compressed-tensors
tilecast convert model-fp8/ model-ascend/ --to mxfp8 --target msmodelslim
"""

_FOR_CHECKPOINTS = (
    "goes with a whole checkpoint: a model's folder, or a .safetensors input and output without "
    "--tensor"
)


@define(
    Argument("input", "INPUT", "A raw, npy, safetensors or text file, or a model's folder."),
    Argument(
        "output", "OUTPUT", "A file, whose suffix gives its kind, or a new folder for a model."
    ),
    options={
        "Options": [
            FROM,
            option("--to", "TYPE", "The output's element type or block format.", required=True),
            ROUNDING,
            block_options.SEED,
            SATURATE,
            PROFILE,
            DEVICE,
            switch("--staged/--no-staged", "With --device: TCVT's longer route.", default=None),
            JSON,
        ],
        "Block formats": [
            AXIS,
            block_options.BLOCK_SIZE,
            block_options.SCALE_RULE,
            block_options.TENSOR_SCALE,
            block_options.scale_file_option(name="scale_path"),
            block_options.SCALE_PLACEMENT,
        ],
        "A whole checkpoint": [CHECKPOINT_OPTIONS],
        "The input file of one array": [READING],
        "The output file of one array": [WRITING],
    },
    examples=EXAMPLES,
)
def command(**given: Any) -> None:
    """Convert an array or a whole model to another type.

    Between element types each exact value is rounded once: by default RTZ from float to integer,
    and RNE otherwise. Decimal text with no --from is rounded straight to the output's type.
    --saturate is off by default, but elements that have a scale always saturate.

    Either type may be a block format, such as mxfp4, nvfp4 or hif4. Its scales lie beside its
    elements: w.bin has w.scales.bin.

    A checkpoint (a model's folder, or a safetensors file of several tensors) is converted as a
    whole: its weights change and all else is copied.
    """
    request = Request(**given)
    if is_checkpoint(request):
        convert_checkpoint(request)
        return
    refuse(request.checkpoint_options, _FOR_CHECKPOINTS)
    if ":" in request.to:
        raise ArgumentError(f"--to {request.to}, a type with options, {_FOR_CHECKPOINTS}")
    if find_block_format(request.to) or find_block_format(request.source):
        from tilecast.cli.commands.convert.blocks import convert_blocks

        convert_blocks(request)
    else:
        convert_elements(keeping_tensor_name(request))
