"""The layouts that models are published in: block FP8, ModelOpt's and gpt-oss's."""

from collections.abc import Iterator
from dataclasses import replace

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
from tilecast.checkpoint.store.encoding import Packing
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import FileError
from tilecast.formats.blocks import MXFP4, NVFP4
from tilecast.formats.catalog import E4M3, FP32, U8
from tilecast.plans.scaling import Scaling

_CALIBRATION = r"(input|output|activation|q|k|v|kv|prob)_scale"

# DeepSeek-V3's README_WEIGHTS.md. Despite its name, that scale multiplies.
_TILES = Scheme("block FP8", E4M3, {"elements": Field("", E4M3), "scales": Field("_scale_inv")})
_FP8 = Scheme("FP8", E4M3, {"elements": Field("", E4M3), "scales": Field("_scale")})
# modelopt/torch/quantization/qtensor/nvfp4_tensor.py
_NVFP4 = Scheme(
    "ModelOpt NVFP4",
    NVFP4,
    {
        "elements": Field("", U8, PAIRS),
        "scales": Field("_scale", E4M3),
        "tensor_scale": Field("_scale_2", FP32),
    },
)
# transformers/integrations/mxfp4.py. The model's own matrices are inputs x outputs.
_EXPERTS = Scheme(
    "gpt-oss MXFP4",
    MXFP4,
    {
        "elements": Field("_blocks", U8, Packing(2, is_transposed=True)),
        "scales": Field("_scales", U8, Packing(1, is_transposed=True)),
    },
)
# The same bytes, written from stacks whose matrices have been transposed to outputs x inputs.
_TRANSPOSED_EXPERTS = Scheme(
    _EXPERTS.name,
    MXFP4,
    {"elements": Field("_blocks", U8, PAIRS, last_axis=16), "scales": Field("_scales", U8)},
    (Scaling.BLOCK,),
    (16,),
)


def _weights(scheme: Scheme, stored: Tensors) -> list[str]:
    """The names of the weights in this scheme, found from the tensors that hold its last part."""
    suffix, elements = list(scheme.fields.values())[-1].suffix, scheme.fields["elements"]
    names = [name.removesuffix(suffix) for name in stored if name.endswith(suffix)]
    return [name for name in names if name.endswith("weight") or elements.name_for(name) in stored]


def _read_fp8(config: Json, stored: Tensors) -> Iterator[Tensor]:
    in_tiles = config.get("weight_block_size") is not None
    block = lengths_in(config, "weight_block_size", 2) if in_tiles else []
    for name in _weights(_TILES, stored):
        yield _TILES.read(name, stored, Scaling.TILE if in_tiles else Scaling.TENSOR, block)
    for name in _weights(_FP8, stored):
        if f"{name}_scale_2" not in stored:
            has_one = stored[f"{name}_scale"].size == 1
            yield _FP8.read(name, stored, Scaling.TENSOR if has_one else Scaling.CHANNEL)


def _read_modelopt(config: Json, stored: Tensors) -> Iterator[Tensor]:
    config = config.get("quantization", config)
    algorithm = str(config.get("quant_algo")).upper()
    if algorithm not in ("NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN"):
        raise FileError(f"its quant_algo is {algorithm}")
    for tensor in (
        *(_NVFP4.read(x, stored) for x in _weights(_NVFP4, stored)),
        *_read_fp8({}, stored),
    ):
        if len(tensor.shape) > 2:
            raise FileError(f"{tensor.name!r} has more than two axes")
        yield tensor


def _read_experts(_config: Json, stored: Tensors) -> Iterator[Tensor]:
    for name in _weights(_EXPERTS, stored):
        # Each block of 16 bytes has an axis of its own, which here joins the one before.
        blocks = stored[f"{name}_blocks"]
        part, shape = blocks.parts["elements"], blocks.stored.shape
        if len(shape) < 3 or shape[-1] != 16:
            raise FileError(f"{blocks.name!r} has the shape {shape}, and no blocks of 16 bytes")
        rows = part._replace(stored=part.stored._replace(shape=(*shape[:-2], shape[-2] * 16)))
        held = {blocks.name: replace(blocks, parts={"elements": rows})}
        yield _EXPERTS.read(name, {f"{name}_scales": stored[f"{name}_scales"], **held})


def _describe_experts(_written: Written) -> Json:
    floats = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens"]
    return {"quant_method": "mxfp4", "modules_to_not_convert": [*floats, "lm_head"]}


FP8 = Layout("fp8", _read_fp8, _CALIBRATION)
MODELOPT = Layout("modelopt", _read_modelopt, _CALIBRATION, "hf_quant_config.json")
GPT_OSS = Layout(
    "mxfp4",
    _read_experts,
    _CALIBRATION,
    schemes=[_TRANSPOSED_EXPERTS],
    describe=_describe_experts,
    has_short_groups=False,
    runtimes=("transformers", "vllm"),
)
