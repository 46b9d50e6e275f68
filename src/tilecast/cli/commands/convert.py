"""`tilecast convert`"""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from tilecast.array import Array
from tilecast.cli.files import Reading, Writing, print_summary, stream_files, with_file_options
from tilecast.cli.options import JsonOption, ProfileOption, RoundingOption, SaturateOption
from tilecast.conversion import Conversion, resolve_conversion
from tilecast.formats import Format, get_format
from tilecast.formats.catalog import FP64
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.ops.convert import convert

EXAMPLES = """
tilecast convert x.bin golden.bin --from fp32 --to hif8 --rounding rna --saturate
tilecast convert x.npy golden.bin --to e2m1 --out-layout nz
tilecast convert acc.bin y.csv --from fp32 --to fp16 --shape 32x64 --layout nz --fractal 16
tilecast convert model.safetensors w.bin --tensor model.norm.weight --to e4m3
"""


@with_file_options
def command(
    input: Annotated[
        str, typer.Argument(metavar="INPUT", help="A raw, npy, safetensors or text file.")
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
    json: JsonOption = False,
    reading: Reading,
    writing: Writing,
) -> None:
    """Convert a file to another element type, rounding each exact value once.

    The default rounding is RTZ from float to integer, and RNE otherwise. Decimal text with no
    --from is rounded straight to the output's type.
    """
    plan = partial(
        resolve_conversion,
        destination=get_format(to),
        rounding=rounding,
        saturate=saturate,
        profile=profile,
    )
    _convert_elements(input, output, source, plan, reading, writing, json)


def _convert_elements(
    input: str,
    output: str,
    source_type: str | None,
    plan: Callable[[Format], Conversion],
    reading: ReadOptions,
    writing: WriteOptions,
    json: bool,
) -> None:
    with open_source(input, source_type, reading, text_conversion=lambda: plan(FP64)) as source:
        conversion = plan(FP64 if source.is_converted else source.format)

        def convert_piece(piece: Array) -> Array:
            if source.is_converted:
                return piece
            return convert(
                piece,
                conversion.destination,
                rounding=conversion.rounding,
                saturate=conversion.saturate,
                profile=conversion.profile,
            )

        result = stream_files(convert_piece, [source], output, writing)
    origin = "text" if source.is_converted else source.format.name
    details = {
        "input": input,
        "from": origin,
        "rounding": conversion.rounding.name,
        "saturate": conversion.saturate,
        "profile": conversion.profile.name,
    }
    how = f"from {origin}, {conversion.rounding}{', saturating' * conversion.saturate}"
    print_summary(output, result, f"{how}, profile {conversion.profile.name}", details, json)
