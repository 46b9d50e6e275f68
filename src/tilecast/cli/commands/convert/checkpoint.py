"""`tilecast convert` on a whole checkpoint."""

import os
from dataclasses import replace

from tilecast.cli.commands.convert.request import Request, given, refuse
from tilecast.cli.options.checkpoint import convert_checkpoint as convert_model
from tilecast.formats.blocks import find_block_format
from tilecast.io.containers.safetensors import read_header

_SUFFIX = ".safetensors"


def is_checkpoint(request: Request) -> bool:
    """Whether all of the input's tensors are meant, rather than one array."""
    if os.path.isdir(request.input) or request.input.endswith(".index.json"):
        return True
    is_asked_for = bool(given(request.checkpoint_options)) or ":" in request.to
    if is_asked_for and not os.path.exists(request.input):
        return True  # so that the error is about the name
    if not _is_between_safetensors(request):
        return False
    header = read_header(request.input)
    if is_asked_for or len(header.tensors) != 1:
        return True
    # One tensor may still be a shard, whose metadata must be kept, or a layer's weight.
    [(name, tensor)] = header.tensors.items()
    has_metadata = any(not key.startswith("tilecast:") for key in header.metadata)
    is_weight = name.endswith(".weight") and len(tensor.shape) > 1
    is_model = has_metadata or is_weight or find_block_format(request.to) is not None
    return is_model and not given(request.array_options)


def keeping_tensor_name(request: Request) -> Request:
    """A file of one tensor that is converted as an array gives its name to the output."""
    if request.writing.tensor is not None or not _is_between_safetensors(request):
        return request
    [name] = read_header(request.input).tensors
    return replace(request, writing=replace(request.writing, tensor=name))


def convert_checkpoint(request: Request) -> None:
    refuse(
        request.array_options,
        "goes with one array, not with a whole checkpoint; choose tensors with --include, or one "
        f"array of a {_SUFFIX} file with --tensor",
    )
    shared = "rounding", "seed", "saturate", "profile", "axis", "block_size", "scale_rule"
    options = given(request.some(*shared) | request.checkpoint_options)
    convert_model(request.input, request.output, request.to, options, request.json)


def _is_between_safetensors(request: Request) -> bool:
    """True if input and output are safetensors files, and --tensor is not given."""
    return (
        all(path.lower().endswith(_SUFFIX) for path in (request.input, request.output))
        and {request.reading.kind, request.writing.kind} <= {None, "safetensors"}
        and request.reading.tensor is None
        and os.path.isfile(request.input)
    )
