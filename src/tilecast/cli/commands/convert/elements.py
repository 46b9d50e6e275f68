"""`tilecast convert` from one element type to another."""

from tilecast.cli.commands.convert.request import Request, refuse
from tilecast.cli.options.files import print_summary, stream_files
from tilecast.control import SpecialRounding
from tilecast.errors import ArgumentError
from tilecast.formats import Format, get_format
from tilecast.formats.blocks import ACCEPTED_BLOCK_FORMATS
from tilecast.formats.catalog import FP64
from tilecast.io.converting import piece_converter
from tilecast.io.reading import open_source
from tilecast.plans.conversion import TEXT_TO_FP64, Conversion, resolve_conversion


def convert_elements(request: Request) -> None:
    try:
        destination, seed = get_format(request.to), request.seed
    except ArgumentError as error:
        raise ArgumentError(f"{error}, or a block format: {ACCEPTED_BLOCK_FORMATS}") from None
    of_blocks = request.some("axis", "block_size", "scale_rule", "tensor_scale")
    of_blocks |= {f"scale_{name}": x for name, x in vars(request.scale_file).items()}
    refuse(of_blocks, "goes with a block format, such as mxfp4")

    def plan(origin: Format) -> Conversion:
        profile = "pto" if request.profile is None else request.profile
        saturate = bool(request.saturate)
        return resolve_conversion(origin, destination, request.rounding, saturate, profile)

    def read_text() -> Conversion:
        conversion = plan(FP64)
        return TEXT_TO_FP64 if conversion.rounding is SpecialRounding.STOCHASTIC else conversion

    with open_source(
        request.input, request.source, request.reading, text_conversion=read_text
    ) as source:
        conversion = plan(FP64 if source.is_converted else source.format)
        convert_piece = piece_converter(source, conversion, seed)
        result = stream_files(convert_piece, [source], request.output, request.writing)
    origin = "text" if source.is_converted else source.format.name
    details = {
        "input": request.input,
        "from": origin,
        "rounding": conversion.rounding.name,
        **({} if seed is None else {"seed": seed}),
        "saturate": conversion.saturate,
        "profile": conversion.profile.name,
    }
    how = f"from {origin}, {conversion.rounding}{', saturating' * conversion.saturate}"
    how += f", profile {conversion.profile.name}"
    print_summary(request.output, result, how, details, request.json)
