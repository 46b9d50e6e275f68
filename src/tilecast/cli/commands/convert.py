"""`tilecast convert`"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tilecast._support.progress import progress
from tilecast.array import Array
from tilecast.cli.declaring import (
    Argument,
    Bundle,
    Options,
    define,
    given_flags,
    option,
    refuse_given,
    switch,
)
from tilecast.cli.options.blocks import (
    BLOCK_SIZE,
    SCALE_PLACEMENT,
    SCALE_RULE,
    SEED,
    TENSOR_SCALE,
    scale_file_option,
)
from tilecast.cli.options.checkpoint import CHECKPOINT_OPTIONS, convert_checkpoint
from tilecast.cli.options.files import READING, WRITING, print_summary, refuse_empty, stream_files
from tilecast.cli.options.numeric import AXIS, DEVICE, FROM, JSON, PROFILE, ROUNDING, SATURATE
from tilecast.control import SpecialRounding, get_rounding, get_seed
from tilecast.errors import ArgumentError
from tilecast.formats import Format, get_format
from tilecast.formats.blocks import ACCEPTED_BLOCK_FORMATS, BlockFormat, find_block_format
from tilecast.formats.catalog import FP64
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.io.safetensors import DEFAULT_TENSOR, read_header
from tilecast.io.source import ArrayReader
from tilecast.io.streaming import Streamed, piece_converter
from tilecast.io.writing import open_sink, refuse_stale_scales
from tilecast.plans.ascend.device import get_device
from tilecast.plans.conversion import TEXT_TO_FP64, Conversion, resolve_conversion

if TYPE_CHECKING:  # the modules for blocks are imported when needed, which keeps the start quick
    from tilecast.ops.blocks.blocking import Blocking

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
tilecast convert model/ model-int8/ --to int8 --target compressed-tensors --runtime vllm-ascend
"""

_STAGED = switch("--staged/--no-staged", "With --device: TCVT's longer route.", default=None)
_SCALE_FILE = scale_file_option(name="scale_path")
_BLOCK_OPTIONS: Options = [AXIS, BLOCK_SIZE, SCALE_RULE, TENSOR_SCALE, _SCALE_FILE, SCALE_PLACEMENT]
_ARRAY_OPTIONS: Options = [
    *(FROM, TENSOR_SCALE, DEVICE, _STAGED),
    *(READING, WRITING, _SCALE_FILE, SCALE_PLACEMENT),
]
_SHARED_WITH_CHECKPOINTS = (
    *("rounding", "seed", "saturate", "profile"),
    *("axis", "block_size", "scale_rule"),
)
_FOR_CHECKPOINTS = (
    "goes with a whole checkpoint: a model's folder, or a .safetensors input and output without "
    "--tensor"
)
_FOR_ARRAYS = (
    "goes with one array, not with a whole checkpoint; choose tensors with --include, or one array "
    "of a .safetensors file with --tensor"
)


@dataclass(frozen=True)
class _Request:
    """The command's options. None stands for one that was not given."""

    input: str
    output: str
    source: str | None
    to: str
    rounding: str | None
    saturate: bool | None
    profile: str | None
    device: str | None
    staged: bool | None
    seed: int | None
    axis: int | None
    block_size: int | None
    scale_rule: str | None
    tensor_scale: str | None
    scale_path: str | None
    json: bool
    reading: ReadOptions
    writing: WriteOptions
    scale_file: WriteOptions
    checkpoint_options: dict[str, Any]

    @property
    def is_between_safetensors(self) -> bool:
        """Whether input and output are safetensors files, and no tensor is chosen."""
        return (
            all(path.lower().endswith(".safetensors") for path in (self.input, self.output))
            and {self.reading.kind, self.writing.kind} <= {None, "safetensors"}
            and self.reading.tensor is None
            and os.path.isfile(self.input)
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
            *(ROUNDING, SEED, SATURATE, PROFILE, DEVICE, _STAGED, JSON),
        ],
        "Block formats": _BLOCK_OPTIONS,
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
    request = _Request(**given)
    if _is_checkpoint(request):
        refuse_given(_ARRAY_OPTIONS, _FOR_ARRAYS)
        options = {name: given[name] for name in _SHARED_WITH_CHECKPOINTS}
        options |= request.checkpoint_options
        options = {name: value for name, value in options.items() if value not in (None, ())}
        convert_checkpoint(request.input, request.output, request.to, options, request.json)
        return
    refuse_given([CHECKPOINT_OPTIONS], _FOR_CHECKPOINTS)
    if ":" in request.to:
        raise ArgumentError(f"--to {request.to}, a type with options, {_FOR_CHECKPOINTS}")
    source, destination = find_block_format(request.source), find_block_format(request.to)
    if source and destination:
        raise ArgumentError(
            f"{source} and {destination} are both block formats; convert to fp64, which is exact, "
            "and from there"
        )
    if source or destination:
        refuse_given([_STAGED], "goes with an element type")
        if request.profile is not None:
            raise ArgumentError(
                "block formats take no --profile; --scale-rule chooses the algorithm"
            )
    else:
        refuse_given(_BLOCK_OPTIONS, "goes with a block format, such as mxfp4")

    if destination:
        _to_blocks(request, destination)
    elif source:
        _from_blocks(request, source)
    elif request.device is not None:
        _on_device(request, request.device)
    else:
        _between_elements(request)


def _is_checkpoint(request: _Request) -> bool:
    """Whether all of the input's tensors are meant, rather than one array."""
    if os.path.isdir(request.input) or request.input.endswith(".index.json"):
        return True
    is_asked_for = _is_given([CHECKPOINT_OPTIONS]) or ":" in request.to
    if is_asked_for and not os.path.exists(request.input):
        return True  # so that the error is about the name
    if not request.is_between_safetensors:
        return False
    header = read_header(request.input)
    if is_asked_for or len(header.tensors) != 1:
        return True
    # One tensor may still be a shard, whose metadata must be kept, or a layer's weight.
    [(name, tensor)] = header.tensors.items()
    has_metadata = any(not key.startswith("tilecast:") for key in header.metadata)
    is_weight = name.endswith(".weight") and len(tensor.shape) > 1
    is_model = has_metadata or is_weight or find_block_format(request.to) is not None
    return is_model and not _is_given(_ARRAY_OPTIONS)


def _is_given(options: Options) -> bool:
    plain = [x for item in options for x in (item.options if isinstance(item, Bundle) else [item])]
    return not {each.opts[0] for each in plain}.isdisjoint(given_flags())


def _between_elements(request: _Request) -> None:
    refuse_given([_STAGED], "goes with --device")
    destination = _element_type(request.to)

    def plan(origin: Format) -> Conversion:
        profile = "pto" if request.profile is None else request.profile
        saturate = bool(request.saturate)
        return resolve_conversion(origin, destination, request.rounding, saturate, profile)

    def plan_for_text() -> Conversion:
        conversion = plan(FP64)
        return TEXT_TO_FP64 if conversion.rounding is SpecialRounding.STOCHASTIC else conversion

    with open_source(
        request.input, request.source, request.reading, text_conversion=plan_for_text
    ) as source:
        conversion = plan(FP64 if source.is_converted else source.format)
        result = _stream(request, source, piece_converter(source, conversion, request.seed))
    origin = "text" if source.is_converted else source.format.name
    details: dict[str, object] = {"input": request.input, "from": origin}
    details["rounding"] = conversion.rounding.name
    if request.seed is not None:
        details["seed"] = request.seed
    details |= {"saturate": conversion.saturate, "profile": conversion.profile.name}
    saturating = ", saturating" if conversion.saturate else ""
    how = f"from {origin}, {conversion.rounding}{saturating}, profile {conversion.profile.name}"
    print_summary(request.output, result, how, details, request.json)


def _on_device(request: _Request, device_name: str) -> None:
    from tilecast.program.devices import RECORDS

    refuse_given([SEED], "goes with stochastic rounding, which no device has")
    destination = _element_type(request.to)
    record = RECORDS["convert"].record({"profile": request.profile, "device": device_name})
    options = [getattr(request, keyword.name) for keyword in record.options]
    with open_source(request.input, request.source, request.reading) as source:
        plan = record.prepare(source.format, destination, *options).plan
        record.check_shape(plan, source.shape)
        result = _stream(request, source, lambda x: record([x], destination, options))
    device, is_staged = str(get_device(device_name)), len(plan.steps) > 1
    details = {"input": request.input, "from": source.format.name, "rounding": plan.rounding.name}
    details |= {"saturate": plan.saturate, "device": device, "staged": is_staged}
    saturating, staged = ", saturating" if plan.saturate else "", ", staged" if is_staged else ""
    how = f"from {source.format}, {plan.rounding}{saturating}{staged}, on the {device}"
    print_summary(request.output, result, how, details, request.json)


def _element_type(name: str) -> Format:
    try:
        return get_format(name)
    except ArgumentError as error:
        raise ArgumentError(f"{error}, or a block format: {ACCEPTED_BLOCK_FORMATS}") from None


def _stream(request: _Request, source: ArrayReader, function: Callable[[Array], Array]) -> Streamed:
    """The only tensor of a safetensors file keeps its name."""
    name = source.tensor if request.is_between_safetensors else None
    return stream_files(function, [source], request.output, request.writing, name or DEFAULT_TENSOR)


def _to_blocks(request: _Request, fmt: BlockFormat) -> None:
    from tilecast.io.blocks import open_block_sink, part_paths, quantize_stream, tensor_scale_for
    from tilecast.ops.blocks.blocking import Blocking, get_axis
    from tilecast.plans.ascend.blocks import blocks_on_device
    from tilecast.plans.blocks import resolve_block_conversion

    if request.saturate is False:
        raise ArgumentError(f"--no-saturate does not apply to {fmt}, which always saturates")
    paths = part_paths(request.output, fmt, request.scale_path)
    with open_source(
        request.input, request.source, request.reading, text_conversion=lambda: TEXT_TO_FP64
    ) as source:
        conversion = resolve_block_conversion(
            source.format, fmt, request.block_size, request.scale_rule, request.rounding
        )
        conversion = blocks_on_device(conversion, source.format, request.device)
        get_seed(request.seed, conversion.rounding)
        refuse_empty(source)
        axis = get_axis(-1 if request.axis is None else request.axis, source.shape)
        blocking = Blocking(source.shape, axis, conversion.block_size)
        tensor_scale = tensor_scale_for(source, fmt, request.tensor_scale)
        writing = replace(request.writing, shape=request.writing.shape or source.physical_shape)
        with (
            open_block_sink(
                request.output, fmt, blocking, writing, request.scale_file, request.scale_path
            ) as write,
            progress(request.output, source.size) as advance,
        ):
            flags = quantize_stream(
                source, write, conversion, blocking, request.seed, tensor_scale, advance
            )
    details: dict[str, object] = {
        "from": "text" if source.is_converted else source.format.name,
        "scale_rule": conversion.scale_rule,
        "rounding": conversion.rounding.name,
        "seed": request.seed,
        "tensor_scale": None if tensor_scale is None else tensor_scale.item(),
    }
    how = f"scale rule {conversion.scale_rule}, "
    if conversion.device:
        details["device"] = "950"
        how += "on the 950, "
    how += conversion.rounding.name
    files, result = list(map(str, paths.values())), Streamed(fmt, blocking.shape, flags)
    _print_blocks(request, files, result, blocking, how, details)


def _from_blocks(request: _Request, fmt: BlockFormat) -> None:
    from tilecast.io.blocks import dequantize_stream, open_block_source

    refuse_given([DEVICE], f"does not apply to reading {fmt}, which has one meaning")
    if request.scale_rule is not None or request.tensor_scale is not None:
        raise ArgumentError(
            f"--scale-rule and --tensor-scale apply to writing {fmt}; its files hold their scales"
        )
    destination, mode = get_format(request.to), get_rounding(request.rounding)
    get_seed(request.seed, mode)
    saturate = bool(request.saturate)
    with open_block_source(
        request.input,
        fmt,
        -1 if request.axis is None else request.axis,
        request.block_size,
        request.reading,
        request.scale_file,
        scale_file=request.scale_path,
    ) as source:
        elements = source.parts["elements"]
        refuse_empty(elements)
        refuse_stale_scales(request.output, request.writing.tensor)
        writing = replace(request.writing, valid=elements.shape)
        with (
            open_sink(request.output, destination, elements.physical_shape, writing) as write,
            progress(request.output, elements.size) as advance,
        ):
            flags = dequantize_stream(source, write, destination, mode, saturate, advance)
    result = Streamed(destination, elements.shape, flags)
    details = {"from": fmt.name, "rounding": mode.name, "saturate": saturate}
    _print_blocks(request, [request.output], result, source.blocking, mode.name, details)


def _print_blocks(
    request: _Request,
    files: list[str],
    result: Streamed,
    blocking: "Blocking",
    how: str,
    details: dict[str, object],
) -> None:
    axis, size = blocking.axis, blocking.block_size
    how = f"from {details['from']}, blocks of {size} along axis {axis}, {how}"
    details = {"files": files, "input": request.input, **details, "axis": axis, "block_size": size}
    label = request.output if request.json else ", ".join(files)
    print_summary(label, result, how, details, request.json)
