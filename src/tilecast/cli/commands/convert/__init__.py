"""`tilecast convert`"""

from typing import Annotated

import typer

from tilecast.cli.commands.convert.checkpoint import (
    convert_checkpoint,
    is_checkpoint,
    keeping_tensor_name,
)
from tilecast.cli.commands.convert.elements import convert_elements
from tilecast.cli.commands.convert.request import Request, refuse
from tilecast.cli.options.blocks import (
    BlockOptions,
    BlockSizeOption,
    ScaleFileOptions,
    ScaleRuleOption,
    SeedOption,
    TensorScaleOption,
)
from tilecast.cli.options.checkpoint import (
    AxisOption,
    ExcludeOption,
    IncludeOption,
    MinNdimOption,
    OptionalProfileOption,
    OptionalSaturateOption,
    ScaleToOption,
    ScalingOption,
    SchedulerOption,
)
from tilecast.cli.options.files import Reading, Writing
from tilecast.cli.options.groups import with_groups
from tilecast.cli.options.numeric import FromOption, JsonOption, RoundingOption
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
"""

_FOR_CHECKPOINTS = (
    "goes with a whole checkpoint: a model's folder, or a .safetensors input and output without "
    "--tensor"
)


@with_groups
def command(
    input: Annotated[
        str,
        typer.Argument(
            metavar="INPUT", help="A raw, npy, safetensors or text file, or a model's folder."
        ),
    ],
    output: Annotated[
        str,
        typer.Argument(
            metavar="OUTPUT",
            help="A file, whose suffix gives its kind, or a new folder for a model.",
        ),
    ],
    *,
    source: FromOption = None,
    to: Annotated[
        str, typer.Option("--to", metavar="TYPE", help="The output's element type or block format.")
    ],
    rounding: RoundingOption = None,
    saturate: OptionalSaturateOption = None,
    profile: OptionalProfileOption = None,
    seed: SeedOption = None,
    axis: AxisOption = None,
    block_size: BlockSizeOption = None,
    scale_rule: ScaleRuleOption = None,
    tensor_scale: TensorScaleOption = None,
    scaling: ScalingOption = None,
    scale_to: ScaleToOption = None,
    include: IncludeOption = None,
    exclude: ExcludeOption = None,
    min_ndim: MinNdimOption = None,
    scheduler: SchedulerOption = None,
    json: JsonOption = False,
    reading: Reading,
    writing: Writing,
    scale_file: ScaleFileOptions,
) -> None:
    """Convert an array or a whole model to another type.

    Between element types each exact value is rounded once: by default RTZ from float to integer,
    and RNE otherwise. Decimal text with no --from is rounded straight to the output's type.
    --saturate is off by default, but elements that have a scale always saturate.

    Either type may be a block format, such as mxfp4, nvfp4 or hif4. Its scales lie beside its
    elements: w.bin has w.scales.bin.

    A checkpoint (a model's folder, or a safetensors file of several tensors) is converted as a
    whole: its weights change and all else is copied. The options from --scaling to --scheduler
    are for checkpoints; --from, --tensor-scale and those from --shape on are for one array.
    """
    request = Request(
        input=input,
        output=output,
        source=source,
        to=to,
        rounding=rounding,
        seed=seed,
        saturate=saturate,
        profile=profile,
        json=json,
        reading=reading,
        writing=writing,
        blocks=BlockOptions(axis, block_size, scale_rule, tensor_scale, scale_file),
        checkpoint_options={
            "scaling": scaling,
            "scale_to": scale_to,
            "include": include,
            "exclude": exclude,
            "min_ndim": min_ndim,
            "scheduler": scheduler,
        },
    )
    if is_checkpoint(request):
        convert_checkpoint(request)
        return
    refuse(request.checkpoint_options, _FOR_CHECKPOINTS)
    if ":" in to:
        raise ArgumentError(f"--to {to}, a type with options, {_FOR_CHECKPOINTS}")
    if find_block_format(to) or find_block_format(source):
        from tilecast.cli.commands.convert.blocks import convert_blocks

        convert_blocks(request)
    else:
        convert_elements(keeping_tensor_name(request))
