"""compressed-tensors, which transformers and vLLM load.

Follows compressed_tensors/compressors/*/base.py and quantization/quant_scheme.py of version 0.21.
"""

import re
from collections.abc import Iterator
from functools import partial
from operator import eq
from typing import Any

from tilecast.checkpoint.layouts.families import HEAD, as_regex, endings, is_layer, with_numbers_as
from tilecast.checkpoint.layouts.layers import experts_of, first_experts
from tilecast.checkpoint.layouts.scheme import (
    PAIRS,
    Field,
    Json,
    Layout,
    Scheme,
    Tensors,
    Written,
    lengths_in,
)
from tilecast.checkpoint.layouts.stacks import looks_like_stack
from tilecast.checkpoint.store.encoding import Encoding, Packing
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import FileError
from tilecast.formats import Format
from tilecast.formats.blocks import MXFP4, MXFP8_E4M3, NVFP4, BlockFormat
from tilecast.formats.catalog import E4M3, FP32, S4X2, S8, S32, S64, U8
from tilecast.plans.scaling import Scaling

_BLOCK, _CHANNEL, _GROUP = Scaling.BLOCK, Scaling.CHANNEL, Scaling.GROUP
_FP4 = Field("_packed", U8, PAIRS)
_SCALES, _EXPONENTS = Field("_scale"), Field("_scale", U8)


def _in_words(fmt: Format, *scalings: Scaling) -> Scheme:
    per = 32 // fmt.bits
    fields = {
        "elements": Field("_packed", S32, Packing(per, is_biased=True)),
        "scales": _SCALES,
        "zero_points": Field("_zero_point", S32, Packing(per, axis=-2, is_biased=True)),
        "shape": Field("_shape", S64),
    }
    return Scheme("pack-quantized", fmt, fields, scalings, (16,))


SCHEMES = (
    Scheme(
        "mxfp4-pack-quantized", MXFP4, {"elements": _FP4, "scales": _EXPONENTS}, (_BLOCK,), (16, 4)
    ),
    Scheme(
        "mxfp8-quantized",
        MXFP8_E4M3,
        {"elements": Field("", E4M3), "scales": _EXPONENTS},
        (_BLOCK,),
        (16, 8),
    ),
    Scheme(
        "nvfp4-pack-quantized",
        NVFP4,
        {
            "elements": _FP4,
            "scales": Field("_scale", E4M3),
            "divisor": Field("_global_scale", FP32),
        },
        (_BLOCK,),
        (16,),  # 4-bit activations need a scale that only calibration finds
    ),
    Scheme(
        "float-quantized",
        E4M3,
        {"elements": Field("", E4M3), "scales": _SCALES},
        (_CHANNEL, Scaling.TENSOR, Scaling.TILE),
        (16, 8),
    ),
    _in_words(S4X2, _GROUP, _CHANNEL),
    _in_words(S8, _CHANNEL, _GROUP),
    Scheme(
        "int-quantized",
        S8,
        {"elements": Field("", S8), "scales": _SCALES, "zero_points": Field("_zero_point", S8)},
        (_CHANNEL,),
        (8,),
    ),
)
_STRATEGIES = {
    "tensor": Scaling.TENSOR,
    "channel": _CHANNEL,
    "group": _GROUP,
    "tensor_group": _GROUP,
    "block": Scaling.TILE,
}
# A family has several classes of model. Their tied heads and their poolers may be in no file.
_UNSTORED = (HEAD, "decoder", "proj_out", "vocab_projector", "pooler.dense")
# Those of the library's preset schemes that need no calibration.
_NICKNAMES = {
    "W4A16": ("int4:group", 16),
    "W4A16_ASYM": ("int4:group:zero_point", 16),
    "W8A16": ("int8:group", 16),
    "W8A8": ("int8:channel", 8),
    "FP8_DYNAMIC": ("e4m3:channel", 8),
    "FP8_BLOCK": ("e4m3:tile", 8),
    "MXFP4A16": ("mxfp4", 16),
    "MXFP8A16": ("mxfp8", 16),
    "NVFP4A16": ("nvfp4", 16),
}
_SCALE_DTYPES = {MXFP4: "torch.uint8", MXFP8_E4M3: "torch.uint8", NVFP4: "torch.float8_e4m3fn"}


def _read(config: Json, stored: Tensors) -> Iterator[Tensor]:
    if config.get("transform_config"):
        raise FileError("its layers rotate their inputs (transform_config)")
    if (sparse := (config.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise FileError(f"its weights are in the sparse format {sparse!r}")
    groups = [x for x in (config.get("config_groups") or {}).values() if x.get("weights")]
    for name in stored:
        if name.endswith(".weight_scale"):
            weight = name.removesuffix("_scale")
            arguments = _group_of(weight.removesuffix(".weight"), groups)["weights"]
            yield _read_layer(weight, stored, arguments)


def _group_of(layer: str, groups: list[Json]) -> Json:
    """The config group of a layer. Its targets are names, patterns, or classes such as Linear.

    The files do not say which class a layer has, so any class matches if nothing else does.
    """

    def names_it(target: str) -> bool:
        return bool(re.match(target[3:], layer)) if target.startswith("re:") else target == layer

    for matches in (partial(eq, layer), names_it, re.compile(r"[A-Z]\w*").fullmatch):
        found = [group for group in groups if any(map(matches, group.get("targets", ())))]
        if any(group["weights"] != found[0]["weights"] for group in found):
            raise FileError(f"several of its config_groups may hold {layer!r}")
        if found:
            return found[0]
    raise FileError(f"none of its config_groups holds {layer!r}")


def _read_layer(weight: str, stored: Tensors, arguments: Json) -> Tensor:
    kind, bits = arguments.get("type", "int"), arguments.get("num_bits", 8)
    strategy, is_packed = arguments.get("strategy"), f"{weight}_packed" in stored
    is_mx = stored[f"{weight}_scale"].stored.format == U8
    fmt: Format | BlockFormat | None = {
        ("float", 4): NVFP4 if strategy == "tensor_group" else MXFP4,
        ("float", 8): MXFP8_E4M3 if is_mx else E4M3,
        ("int", 4): S4X2 if is_packed else S8,  # an int4 that is not packed has a byte
        ("int", 8): S8,
    }.get((kind, bits))
    has_zero_points = not arguments.get("symmetric", True)
    for scheme in SCHEMES:
        is_alike = scheme.format == fmt and bool(scheme.fields["elements"].suffix) == is_packed
        if (
            is_alike
            and strategy in _STRATEGIES
            and (not has_zero_points or "zero_points" in scheme.fields)
        ):
            scaling = _BLOCK if isinstance(fmt, BlockFormat) else _STRATEGIES[str(strategy)]
            block = lengths_in(arguments, "group_size", 1) if scaling in (_BLOCK, _GROUP) else []
            if scaling is Scaling.TILE:
                block = lengths_in(arguments, "block_structure", 2)
            tensor = scheme.read(weight, stored, scaling, block, has_zero_points)
            if len(tensor.shape) == 2:
                return tensor
    packed, zero_points = (
        "packed " if is_packed else "",
        " and zero points" if has_zero_points else "",
    )
    raise FileError(
        f"{weight!r} holds {packed}{bits}-bit {kind} weights with the strategy "
        f"{strategy}{zero_points}, or has more than two axes"
    )


def _describe(written: Written) -> Json:
    encoding = next(iter(written.quantized.values())).encoding
    weights, activations = _arguments(encoding), None
    if written.activation_bits < 16:
        activations = weights | {"dynamic": True, "symmetric": True}
        if encoding.scaling is Scaling.TILE:
            del activations["block_structure"]
            activations |= {"strategy": "group", "group_size": encoding.block_size}
        elif encoding.scaling is not _BLOCK:
            activations["strategy"] = "token"
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {
        "quant_method": "compressed-tensors",
        "format": written.scheme.name,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group | {"format": written.scheme.name}},
        "ignore": _ignored(written),
    }


def _ignored(written: Written) -> list[str]:
    """The layers that stay float. A runtime matches these against its own names for modules."""
    family = written.family
    floats = {tensor.name.removesuffix(".weight") for tensor in written.others if is_layer(tensor)}
    quantized = [name.removesuffix(".weight") for name in written.quantized]
    taken = {end for x in quantized for name in family.possible_names(x) for end in endings(name)}
    kinds_taken = {with_numbers_as("#", ending) for ending in taken}
    # What a module's name begins with depends on the class that loads the model. So a pattern also
    # gives the shortest ending of each name that no quantized layer shares.
    shortest = {_shortest_ending(x, kinds_taken) for x in (*_UNSTORED, *family.unstored)}
    if written.runtime == "transformers":
        shortest |= {_shortest_ending(y, taken) for x in floats for y in family.possible_names(x)}
    patterns = sorted(as_regex(ending) for ending in shortest if ending)
    names = floats | set(map(family.module_name, floats)) | ({HEAD} - taken)
    # vLLM counts experts as linear layers, and a model for another runtime may reach it too.
    names |= first_experts(written.others)
    if any(map(looks_like_stack, written.others)) and not any(map(experts_of, written.quantized)):
        names.add(r"re:.*\.experts\.0\.\w+$")  # also for stacks with names of their own
    return [*sorted(names), f"re:(.*\\.)?({'|'.join(patterns)})$"]


def _shortest_ending(layer: str, taken: set[str]) -> str | None:
    own = (x for x in reversed(endings(layer)) if x not in taken and x[:1] not in "#0123456789")
    return next(own, None)


def _arguments(encoding: Encoding) -> dict[str, Any]:
    fmt, element, size = encoding.format, encoding.part_formats["elements"], encoding.block_size
    arguments: dict[str, Any] = {
        "num_bits": element.bits,
        "type": "int" if element.is_integer else "float",
        "symmetric": encoding.zero_format is None,
        "dynamic": False,
    }
    if isinstance(fmt, BlockFormat):
        strategy = "tensor_group" if fmt == NVFP4 else "group"
        arguments |= {"strategy": strategy, "group_size": size, "scale_dtype": _SCALE_DTYPES[fmt]}
    elif encoding.scaling is Scaling.TILE:
        arguments |= {"strategy": "block", "block_structure": [size, size]}
    else:
        arguments["strategy"] = encoding.scaling.value
        arguments |= {"group_size": size} if encoding.scaling is _GROUP else {}
    return arguments


LAYOUT = Layout(
    "compressed-tensors",
    _read,
    r"(input|output|q|k|v)_(scale|zero_point|global_scale)",
    schemes=SCHEMES,
    describe=_describe,
    has_short_groups=False,
    runtimes=("transformers", "vllm", "vllm-ascend"),
    nicknames=_NICKNAMES,
)
