"""`tilecast generate`"""

from dataclasses import replace
from typing import Any

from tilecast._support.escaping import printable
from tilecast.cli.declaring import Argument, define, option
from tilecast.cli.options import affine, products
from tilecast.cli.options import blocks as block_options
from tilecast.cli.options import golden as shared
from tilecast.cli.options.files import READING, file_options
from tilecast.cli.options.numeric import JSON
from tilecast.cli.output import print_json
from tilecast.errors import ArgumentError
from tilecast.formats.blocks import find_block_format
from tilecast.golden.explaining.dumps import STORAGE_OPTIONS
from tilecast.golden.explaining.findings import label
from tilecast.golden.generating.api import make_case
from tilecast.golden.generating.case import Frame, case_paths, frames_of, write_case
from tilecast.golden.request import Request
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.writing import refuse_overwriting
from tilecast.placement.shapes import spell_shape

EXAMPLES = """
tilecast generate case/ --from fp32 --to hif8 --shape 4x128 --valid 4x65
tilecast generate case/ --from fp16 --to s8 --multiplier 12.5 --zero-point -3 --out-layout nz
tilecast generate case/ --op multiply --from fp16 --shape 1024 --seed 7
tilecast generate case/ --from bf16 --to mxfp4 --shape 16x128
tilecast generate case/ --op row_sum --from fp32 --shape 16x300 --device a2
tilecast generate case/ --op matmul --from mxfp8 --shape 64x128x64 --start bias
tilecast generate case/ --input x.bin --from fp32 --to bf16 --quirk flush-results
"""


@define(
    Argument("folder", "FOLDER", "Where to write the case."),
    options={
        "Options": [
            option("--seed", "N", "Chooses the inputs.", type=int, default=0),
            option(
                "--input",
                "FILE",
                "Write only the golden, for this input. Once for each operand.",
                name="inputs",
                multiple=True,
            ),
            JSON,
        ],
        "The operation": [
            option("--from", "TYPE", "The input's type.", name="source"),
            shared.TO,
            shared.OPERATION,
            shared.NUMERICS,
            shared.QUIRKS,
            shared.PAD,
        ],
        "The operation's parameters": [affine.PARAMETERS],
        "Block formats": [
            block_options.BLOCK_SIZE,
            block_options.SCALE_RULE,
            block_options.TENSOR_SCALE,
            block_options.SCALE_PLACEMENT,
        ],
        "Matrix products": [
            products.PROBE,
            products.START,
            products.KEPT_BITS,
            products.RIGHT_OPERAND,
        ],
        "The input files": [READING],
        "The golden's file": [
            file_options("writing", WriteOptions, "out", of="the golden", only=STORAGE_OPTIONS)
        ],
    },
    examples=EXAMPLES,
)
def command(
    folder: str,
    seed: int,
    inputs: tuple[str, ...],
    source: str | None,
    to: str | None,
    operation: str | None,
    probe: bool,
    start: str | None,
    kept_bits: int | None,
    numerics: dict[str, Any],
    given: affine.Affine,
    block_size: int | None,
    scale_rule: str | None,
    tensor_scale: str | None,
    scale_file: WriteOptions,
    right: dict[str, Any],
    quirks: tuple[str, ...],
    pad: str,
    json: bool,
    reading: ReadOptions,
    writing: WriteOptions,
) -> None:
    """Write inputs that find bugs, and their golden: input.bin and golden.bin.

    The inputs are ties and their neighbours, the ends of the range, subnormals, zeros, infinities
    and NaNs, the most telling first. The shape is 32x32 unless given. Two operands are input_x.bin
    and input_y.bin, and a block format has its scales in golden.scales.bin. --layout and its
    kin describe the input, and --out-layout the golden.

    The shape of --op matmul is MxKxN, and its input_a.bin and input_b.bin are such that no order of
    addition rounds. With --input it also writes the enclosure that verify --enclosure checks.
    """
    settings = numerics | given.parameters | {"block_size": block_size, "scale_rule": scale_rule}
    if tensor_scale is not None:
        settings["tensor_scale"] = affine.read_multiplier(tensor_scale)
    settings |= right | {"probe": probe or None, "start": start, "kept_bits": kept_bits}
    if is_product := Request.of(operation, to, ()).is_product:
        settings |= products.scale_settings(scale_file)
    elif scale_file != WriteOptions() and not find_block_format(to):
        raise ArgumentError("--scale-layout and --scale-fractal go with a block format")
    settings |= given.axis_of(Request.of(operation, to, (), **settings))
    request = Request.of(operation, to, quirks, **settings)

    input_options = None
    if not inputs:
        for name, value in vars(reading).items():
            if value is not None and name not in (*STORAGE_OPTIONS, "valid"):
                raise ArgumentError(
                    f"--{name.replace('_', '-')} describes a file given with --input"
                )
        input_options = WriteOptions(**{name: getattr(reading, name) for name in STORAGE_OPTIONS})
        if is_product:  # MxKxN is the shape of no file
            input_options = replace(input_options, shape=None)
    case = make_case(source, request, reading, seed, list(inputs) or None, shared.read_pad(pad))
    read = [*inputs, *given.files]
    for path in case_paths(case, folder, with_inputs=not inputs):
        refuse_overwriting(path, read)
    files = [str(path) for path in write_case(case, folder, input_options, writing, scale_file)]

    frames, blind_spots = frames_of(case), case.blind_spots
    if json:
        facts = {"from": case.input.format.name, "format": case.golden.format.name}
        facts |= {"reference": case._reference}
        shapes = {"shape": frames[-1].shape, "valid": case.valid, "seed": None if inputs else seed}
        print_json({"files": files, **facts, **shapes, "blind_spots": blind_spots})
        return
    *operands, result = map(_described, frames, (*case.inputs, case.golden))
    what = f"{operands[0]} to {case.golden.format}"
    if case._frames:
        what = f"{' and '.join(operands)} to {result}"
    print(
        printable(f"{', '.join(files)}: {what}, {case._reference}{f', seed {seed}' * (not inputs)}")
    )
    if blind_spots:
        print(f"This case cannot show: {', '.join(map(label, blind_spots))}.")


def _described(frame: Frame, values: Any) -> str:
    valid = f" ({spell_shape(frame.valid)} valid)" * (frame.valid != frame.shape)
    return f"{spell_shape(frame.shape)}{valid} {values.format}"
