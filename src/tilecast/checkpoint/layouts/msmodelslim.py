"""msModelSlim's "AscendV1", which vllm-ascend loads.

Follows the writer, msmodelslim/core/quant_service/modelslim_v1/save/ascendv1.py at 3de0a3c, and
the reader, vllm_ascend/quantization/ at 182b75e.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilecast.checkpoint.layouts.families import HEAD, is_layer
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
from tilecast.checkpoint.store.encoding import Packing
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError, FileError
from tilecast.formats.blocks import MXFP4, MXFP8_E4M3, BlockFormat
from tilecast.formats.catalog import E4M3, FP32, S4X2, S8, S64, U8
from tilecast.plans.scaling import Scaling

_BLOCK, _CHANNEL = (Scaling.BLOCK,), (Scaling.CHANNEL,)
_AFFINE = {"scales": Field("_scale", FP32), "zero_points": Field("_offset", FP32)}
_INT8 = {"elements": Field("", S8), **_AFFINE}
_FP8 = {"elements": Field("", E4M3), **_AFFINE}
_MXFP4 = {"elements": Field("", U8, PAIRS), "scales": Field("_scale", U8)}
# deq_scale is the product of the weights' scale and the input's scale.
_STATIC = {
    "elements": Field("", S8),
    "scales": Field(".deq_scale", FP32),
    "divisor": Field(".input_scale", FP32),
}

SCHEMES = (
    Scheme("W8A8_MXFP8", MXFP8_E4M3, {**_MXFP4, "elements": Field("", E4M3)}, _BLOCK, (8,)),
    Scheme("W4A4_MXFP4", MXFP4, _MXFP4, _BLOCK, (4,)),
    Scheme("W4A8_MXFP", MXFP4, _MXFP4, _BLOCK, (8,)),
    Scheme("W8A8_DYNAMIC", S8, _INT8, _CHANNEL, (8,)),
    Scheme("W8A16", S8, _INT8, _CHANNEL, (16,)),
    Scheme("W8A8", S8, _STATIC),
    Scheme("W8A8_MIX", S8, _INT8),
    Scheme("W4A4_DYNAMIC", S8, _INT8),  # each int4 has a byte of its own
    Scheme("W4A8_DYNAMIC", S4X2, {**_AFFINE, "elements": Field("", S8, Packing(2, axis=-2))}),
    Scheme("WFP8AFP8_DYNAMIC", E4M3, _FP8),
    Scheme("W8A8FP8_DYNAMIC", E4M3, _FP8, _CHANNEL, (8,)),  # as the reader calls it
)
_BY_NAME = {scheme.name: scheme for scheme in SCHEMES}
_UNTOUCHED = "FLOAT"
_VERSION = "1.0.0"
_RUN_TIME_STEPS = ("_rotation", ".kronecker_rotation_m", ".div.mul_scale")


def _read(description: Json, stored: Tensors) -> Iterator[Tensor]:
    for name in stored:
        if name.endswith(_RUN_TIME_STEPS):
            raise FileError(f"its layers rotate or scale their inputs, by {name!r}")
        label = description.get(name, _UNTOUCHED)
        if not name.endswith(".weight") or label == _UNTOUCHED:
            continue
        if label not in _BY_NAME or len(stored[name].shape) != 2:
            raise FileError(f"{name!r} has the scheme {label}, or is not a matrix")
        scheme = _BY_NAME[label]
        if label == "W4A8_DYNAMIC" and description.get("version") != _VERSION:
            raise FileError(
                f"its {label} is older than version {_VERSION}, and is packed differently"
            )
        if isinstance(scheme.format, BlockFormat):
            yield scheme.read(name, stored)
            continue
        field = scheme.fields["scales"]
        scales = stored.get(field.name_for(name))
        if scales and scales.stored.format == S64:  # FP32 codes in wide words, for FP16 models
            field = Field(field.suffix, S64, Packing(1))
            scheme = replace(scheme, fields={**scheme.fields, "scales": field})
        if scales and scales.shape[1:] not in ((), (1,)):
            yield scheme.read(name, stored, Scaling.GROUP, lengths_in(description, "group_size", 1))
        else:
            yield scheme.read(name, stored, Scaling.CHANNEL)


def _describe(written: Written) -> Json:
    scheme = written.scheme
    # The reader asks for the head even if it is tied to the embedding, and so is in no file.
    absent = [f"{layer}.weight" for layer in (HEAD, *first_experts(written.others))]
    labels = dict.fromkeys([*absent, *_safe_to_label(written)], _UNTOUCHED)
    for storage in written.quantized.values():
        labels |= {entry.name: scheme.name for entry in storage.entries.values()}
    # In families that it has no table for, the reader asks for a layer's experts as one weight.
    labels |= {f"{x}.weight": scheme.name for x in map(experts_of, written.quantized) if x}
    return dict(sorted(labels.items())) | {
        "version": _VERSION,
        "model_quant_type": scheme.name,
        "metadata": {},
        "group_size": scheme.format.block_size if isinstance(scheme.format, BlockFormat) else 0,
        "optional": {},
    }


def _safe_to_label(written: Written) -> Iterator[str]:
    """The reader takes a layer for float if its name merely begins that of a float weight."""
    layers = {name.removesuffix(".weight") for name in written.quantized}
    for tensor in written.others:
        name = tensor.name.removesuffix(".weight")
        starts = layers.intersection(name[:end] for end in range(len(name)))
        if not starts or name == tensor.name:
            yield tensor.name
        elif is_layer(tensor):
            raise ArgumentError(
                f"vllm-ascend would take {min(starts)!r} for float, since its name begins that of "
                f"the float layer {name!r}; quantize both or exclude both"
            )


LAYOUT = Layout(
    "msmodelslim",
    _read,
    r"input_(scale|offset)|deq_scale|quant_bias|scale_bias|kv_cache_(scale|offset)"
    r"|fa_[qkv]\.(scale|offset)",
    "quant_model_description.json",
    SCHEMES,
    _describe,
    "quant_model_weights",
    runtimes=("vllm-ascend",),
)
