"""`tilecast generate`"""

from dataclasses import replace
from typing import Any

from tilecast._support.atomic import refuse_overwriting
from tilecast._support.escaping import printable
from tilecast.cli.declaring import Argument, define, option, switch
from tilecast.cli.options import affine
from tilecast.cli.options import golden as shared
from tilecast.cli.options.files import READING, file_options
from tilecast.cli.options.numeric import JSON
from tilecast.cli.output import print_json
from tilecast.errors import ArgumentError
from tilecast.golden.case import Case, case_paths, write_case
from tilecast.golden.causes.cause import label
from tilecast.golden.generating import make_case
from tilecast.golden.operand import STORAGE_OPTIONS, Frame
from tilecast.golden.request import Request
from tilecast.io.options import WriteOptions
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
            *shared.OPERATION,
        ],
        "The operation's parameters": [affine.PARAMETERS],
        "Block formats": shared.BLOCKS,
        "Matrix products": [
            switch("--probe", "Inputs from whose product explain finds how a matrix unit adds."),
            option(
                "--start",
                "WHAT",
                "Let a product's sums start from input_c.bin, in FP32: a matrix, or a bias.",
            ),
            option(
                "--kept-bits",
                "N",
                "The fraction bits that a matrix unit keeps at least. By default 13 for generated "
                "inputs, and 23 for the enclosure of your own.",
                type=int,
            ),
            shared.RIGHT_OPERAND,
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
    probe: bool,
    start: str | None,
    kept_bits: int | None,
    json: bool,
    writing: WriteOptions,
    **operation: Any,
) -> None:
    """Write inputs that find bugs, and their golden: input.bin and golden.bin.

    The inputs are ties and their neighbours, the ends of the range, subnormals, zeros, infinities
    and NaNs, the most telling first. The shape is 32x32 unless given. Two operands are input_x.bin
    and input_y.bin, and a block format has its scales in golden.scales.bin. Options such as
    --layout describe the input, and options such as --out-layout describe the golden.

    The shape of --op matmul is MxKxN, and its input_a.bin and input_b.bin are such that no order of
    addition rounds. With --input it also writes the enclosure that verify --enclosure checks.
    """
    settings = {"probe": probe or None, "start": start, "kept_bits": kept_bits}
    request = shared.read_request(settings, **operation)
    of_inputs = None if inputs else _storage_of_inputs(request)
    case = make_case(request, seed, inputs or None)
    for path in case_paths(case, folder, with_inputs=not inputs):
        refuse_overwriting(path, [*inputs, *operation["given"].files])
    files = [str(x) for x in write_case(case, folder, of_inputs, writing, operation["scale_file"])]

    if json:
        facts = {"from": case.input.format.name, "format": case.golden.format.name}
        facts |= {"reference": case._reference}
        shapes = {
            "shape": case._frames[-1].shape,
            "valid": case.valid,
            "seed": None if inputs else seed,
        }
        print_json({"files": files, **facts, **shapes, "blind_spots": case.blind_spots})
        return
    summary = f"{', '.join(files)}: {_types_and_shapes(case, request)}, {case._reference}"
    print(printable(summary if inputs else f"{summary}, seed {seed}"))
    if blind_spots := case.blind_spots:
        print(f"This case cannot show: {', '.join(map(label, blind_spots))}.")


def _storage_of_inputs(request: Request) -> WriteOptions:
    """How generated inputs are to be written."""
    for name, value in vars(request.reading).items():
        if value is not None and name not in (*STORAGE_OPTIONS, "valid"):
            raise ArgumentError(f"--{name.replace('_', '-')} describes a file given with --input")
    options = WriteOptions(**{name: getattr(request.reading, name) for name in STORAGE_OPTIONS})
    return replace(options, shape=None) if request.is_product else options  # no file is MxKxN


def _types_and_shapes(case: Case, request: Request) -> str:
    *operands, result = map(_described, case._frames, (*case.inputs, case.golden))
    if request.is_product or request.is_sum:
        return f"{' and '.join(operands)} to {result}"
    return f"{operands[0]} to {case.golden.format}"


def _described(frame: Frame, values: Any) -> str:
    valid = "" if frame.valid == frame.shape else f" ({spell_shape(frame.valid)} valid)"
    return f"{spell_shape(frame.shape)}{valid} {values.format}"
