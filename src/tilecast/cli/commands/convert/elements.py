"""`tilecast convert` from one element type to another."""

from tilecast.array import Array
from tilecast.cli.commands.convert.request import Request
from tilecast.cli.options.files import print_summary, stream_files
from tilecast.control import SpecialRounding, get_seed
from tilecast.errors import ArgumentError
from tilecast.formats import Format, get_format
from tilecast.formats.blocks import ACCEPTED_BLOCK_FORMATS
from tilecast.formats.catalog import FP64
from tilecast.io.reading import open_source
from tilecast.ops.convert import convert_at
from tilecast.plans.conversion import TEXT_TO_FP64, Conversion, resolve_conversion


def convert_elements(request: Request) -> None:
    try:
        destination, seed = get_format(request.to), request.seed
    except ArgumentError as error:
        raise ArgumentError(f"{error}, or a block format: {ACCEPTED_BLOCK_FORMATS}") from None
    request.blocks.refuse_any()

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
        get_seed(seed, conversion.rounding)
        done = 0

        def convert_piece(piece: Array) -> Array:
            nonlocal done
            if source.is_converted and seed is None:
                return piece
            first, done = done, done + piece.size
            return convert_at(piece, conversion, seed, first)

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
