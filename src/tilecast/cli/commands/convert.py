"""`tilecast convert`"""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from tilecast.array import Array
from tilecast.cli.block_options import (
    AxisOption,
    BlockOptions,
    BlockSizeOption,
    ScaleFileOptions,
    ScaleRuleOption,
    SeedOption,
    TensorScaleOption,
)
from tilecast.cli.checkpoint_options import (
    ExcludeOption,
    IncludeOption,
    MinNdimOption,
    ScaleToOption,
    ScalingOption,
    SchedulerOption,
)
from tilecast.cli.convert_checkpoint import (
    CheckpointOptions,
    convert_checkpoint,
    is_checkpoint,
    refuse_array_options,
)
from tilecast.cli.files import Reading, Writing, print_summary, stream_files, with_file_options
from tilecast.cli.options import JsonOption, ProfileOption, RoundingOption, SaturateOption
from tilecast.control import SpecialRounding, get_seed
from tilecast.conversion import TEXT_TO_FP64, Conversion, resolve_conversion
from tilecast.engine import Counter
from tilecast.formats import Format, get_format
from tilecast.formats.blocks import find_block_format
from tilecast.formats.catalog import FP64
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.ops.convert import convert_at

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


@with_file_options
def command(
    input: Annotated[
        str,
        typer.Argument(
            metavar="INPUT", help="A raw, npy, safetensors or text file, or a model's folder."
        ),
    ],
    output: Annotated[
        str, typer.Argument(metavar="OUTPUT", help="The file to write; its suffix gives its kind.")
    ],
    *,
    source: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="TYPE", help="The input's type, unless the file or its name says it."
        ),
    ] = None,
    to: Annotated[str, typer.Option("--to", metavar="TYPE", help="The output's type.")],
    rounding: RoundingOption = None,
    saturate: SaturateOption = False,
    profile: ProfileOption = "pto",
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
    """Convert a file to another element type, rounding each exact value once.

    The default rounding is RTZ from float to integer, and RNE otherwise. Decimal text with no
    --from is rounded straight to the output's type.

    Either type may be a block format, such as mxfp4, nvfp4 or hif4. Its scales lie beside its
    elements: w.bin has w.scales.bin.

    A model's folder, or a safetensors file of several tensors, is converted as a whole: its
    weights change and all else is copied. Types under 16 bits spare norms and biases.
    """
    whole = CheckpointOptions(scaling, scale_to, include, exclude, min_ndim, scheduler)
    if is_checkpoint(input, output, to, reading, whole):
        refuse_array_options(
            {"from": source, "tensor_scale": tensor_scale},
            {"": reading, "out_": writing, "scale_": scale_file},
        )
        options = {
            "rounding": rounding,
            "seed": seed,
            "saturate": saturate or None,
            "profile": None if profile == "pto" else profile,
            "axis": axis,
            "block_size": block_size,
            "scale_rule": scale_rule,
        }
        convert_checkpoint(input, output, to, options | whole.given, json)
        return
    whole.refuse_any()
    blocks = BlockOptions(axis, block_size, scale_rule, tensor_scale, scale_file)
    if find_block_format(to) or find_block_format(source):
        from tilecast.cli.convert_blocks import Job, convert_blocks

        job = Job(input, output, source, to, rounding, seed, saturate, profile, reading, writing)
        convert_blocks(job, blocks, json)
        return
    blocks.refuse_any()
    plan = partial(
        resolve_conversion,
        destination=get_format(to),
        rounding=rounding,
        saturate=saturate,
        profile=profile,
    )
    _convert_elements(input, output, source, plan, seed, reading, writing, json)


def _convert_elements(
    input: str,
    output: str,
    source_type: str | None,
    plan: Callable[[Format], Conversion],
    seed: int | None,
    reading: ReadOptions,
    writing: WriteOptions,
    json: bool,
) -> None:
    def read_text() -> Conversion:
        conversion = plan(FP64)
        return TEXT_TO_FP64 if conversion.rounding is SpecialRounding.STOCHASTIC else conversion

    with open_source(input, source_type, reading, text_conversion=read_text) as source:
        conversion = plan(FP64 if source.is_converted else source.format)
        get_seed(seed, conversion.rounding)
        done = 0

        def convert_piece(piece: Array) -> Array:
            nonlocal done
            if source.is_converted and seed is None:
                return piece
            first, done = done, done + piece.size
            return convert_at(piece, conversion, seed, Counter(first))

        result = stream_files(convert_piece, [source], output, writing)
    origin = "text" if source.is_converted else source.format.name
    details = {
        "input": input,
        "from": origin,
        "rounding": conversion.rounding.name,
        **({} if seed is None else {"seed": seed}),
        "saturate": conversion.saturate,
        "profile": conversion.profile.name,
    }
    how = f"from {origin}, {conversion.rounding}{', saturating' * conversion.saturate}"
    print_summary(output, result, f"{how}, profile {conversion.profile.name}", details, json)
