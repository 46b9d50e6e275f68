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
from tilecast.ops.convert import CONVERT
from tilecast.plans.ascend.device import get_device
from tilecast.plans.conversion import TEXT_TO_FP64, Conversion, resolve_conversion


def convert_elements(request: Request) -> None:
    try:
        destination, seed = get_format(request.to), request.seed
    except ArgumentError as error:
        raise ArgumentError(f"{error}, or a block format: {ACCEPTED_BLOCK_FORMATS}") from None
    of_blocks = request.some("axis", "block_size", "scale_rule", "tensor_scale")
    of_blocks |= {f"scale_{name}": x for name, x in vars(request.scale_file).items()}
    refuse(
        of_blocks | {"scale_file": request.scale_path}, "goes with a block format, such as mxfp4"
    )
    if request.device is not None:
        _convert_on_device(request, destination)
        return
    refuse(request.some("staged"), "goes with --device")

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


def _convert_on_device(request: Request, destination: Format) -> None:
    from tilecast.ascend.records import device_record

    refuse(request.some("seed"), "goes with stochastic rounding, which no device has")
    record = device_record(CONVERT, request.some("profile"))
    options = [getattr(request, option.name) for option in record.options]
    with open_source(request.input, request.source, request.reading) as source:
        plan = record.prepare(source.format, destination, *options).plan
        record.check_shape(plan, source.shape)
        result = stream_files(
            lambda x: record([x], destination, options), [source], request.output, request.writing
        )
    device, is_staged = str(get_device(str(request.device))), len(plan.steps) > 1
    details = {"input": request.input, "from": source.format.name, "rounding": plan.rounding.name}
    details |= {"saturate": plan.saturate, "device": device, "staged": is_staged}
    how = f"from {source.format}, {plan.rounding}{', saturating' * plan.saturate}"
    how += f"{', staged' * is_staged}, on the {device}"
    print_summary(request.output, result, how, details, request.json)
