"""A tiny Llama, and models in other tools' layouts, built with NumPy from their descriptions."""

import json

import ml_dtypes
import numpy as np

from support.checkpoints import save_sharded, stored, weights

BF16, E4M3, E2M1 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
LINEAR = {
    "model.layers.0.self_attn.q_proj.weight": (128, 128),
    "model.layers.0.self_attn.k_proj.weight": (64, 128),
    "model.layers.0.self_attn.v_proj.weight": (64, 128),
    "model.layers.0.self_attn.o_proj.weight": (128, 128),
    "model.layers.0.mlp.gate_proj.weight": (256, 128),
    "model.layers.0.mlp.up_proj.weight": (256, 128),
    "model.layers.0.mlp.down_proj.weight": (128, 256),
}
Q, K, V, OUT, GATE, UP, DOWN = LINEAR
LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 1,
    "vocab_size": 32,
    "tie_word_embeddings": False,
    "dtype": "bfloat16",
}


def llama_tensors():
    norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
    shapes = {"model.embed_tokens.weight": (32, 128), **LINEAR, "lm_head.weight": (32, 128)}
    matrices = {name: weights(shape, BF16, n) for n, (name, shape) in enumerate(shapes.items())}
    return matrices | {f"model.{name}.weight": np.ones(128, BF16) for name in norms}


def save_llama(folder):
    return save_model(folder, llama_tensors(), LLAMA)


def save_model(folder, tensors, config, shards=2, **documents):
    """Neighbours in `tensors`, such as a weight and its scales, go to different shards."""
    save_sharded(folder, {x: np.array(y, order="C") for x, y in tensors.items()}, shards)
    for name, content in {"config": config, **documents}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def config_of(folder, name="config"):
    return json.loads((folder / f"{name}.json").read_text())


def all_stored(folder):
    return {name: x for path in folder.glob("*.safetensors") for name, x in stored(path).items()}


def spread(scales, shape, spans):
    for axis, span in enumerate(spans):
        scales = scales.repeat(span, axis)
    return scales[tuple(map(slice, shape))].astype(np.float64)


def fp4_of(packed):
    nibbles = np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)
    return nibbles.view(E2M1).astype(np.float64)


# Each of these gives the arguments of `save_model`, and the exact values of its quantized weights.


def block_fp8(shape=(150, 200), block=(128, 128), scale_dtype=np.float32):
    rng = np.random.default_rng(0)
    elements = rng.normal(0, 90, shape).clip(-448, 448).astype(E4M3)
    counts = [-(-length // side) for length, side in zip(shape, block, strict=True)]
    scales = rng.uniform(1e-4, 1e-3, counts).astype(scale_dtype)
    tensors = {
        "up.weight": elements,
        "up.weight_scale_inv": scales,
        "norm.weight": weights(9, BF16),
        "gate.bias": weights(9),
    }
    settings = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": list(block)}
    values = elements.astype(np.float64) * spread(scales, shape, block)
    config = {"torch_dtype": "bfloat16", "quantization_config": settings}
    return {"tensors": tensors, "config": config}, {"up.weight": values}


def fp8_without_tiles():
    elements, scales = weights((9, 90)).astype(E4M3), abs(weights((9, 1)))
    tensors = {"a.weight": elements, "a.weight_scale": scales[0, 0], "a.input_scale": scales[1, 0]}
    tensors |= {"b.weight": elements, "b.weight_scale": scales[:, 0]}
    exact = elements.astype(np.float64)
    arguments = {"tensors": tensors, "config": {"quantization_config": {"quant_method": "fp8"}}}
    return arguments, {"a.weight": exact * scales[0, 0], "b.weight": exact * scales}


def mixed_compressed_tensors():
    """FP8 for linear layers at large, and for some int4, with a byte each."""
    fp8, int4 = (
        weights((9, 96)).astype(E4M3),
        np.random.default_rng(4).integers(-8, 8, (9, 96), "i1"),
    )
    scales = abs(weights((9, 3), BF16))
    tensors = {"attn.weight": fp8, "attn.weight_scale": scales[:, :1]}
    tensors |= {"mlp.weight": int4, "mlp.weight_scale": scales}
    groups = {
        "a": {"targets": ["Linear"], "weights": {"type": "float", "strategy": "channel"}},
        "b": {
            "targets": ["re:.*mlp$"],
            "weights": {"num_bits": 4, "strategy": "group", "group_size": 32},
        },
    }
    settings = {"quant_method": "compressed-tensors", "config_groups": groups}
    values = {
        "attn.weight": fp8.astype(np.float64) * scales[:, :1].astype(np.float64),
        "mlp.weight": int4 * spread(scales, (9, 96), (1, 32)),
    }
    return {"tensors": tensors, "config": {"quantization_config": settings}}, values


def modelopt(in_config=True):
    rng = np.random.default_rng(1)
    packed = rng.integers(0, 256, (30, 24), np.uint8)
    scales, second = rng.integers(0, 0x7F, (30, 3), np.uint8).view(E4M3), np.float32(3.3e-5)
    tensors = {
        "up.weight": packed,
        "up.weight_scale": scales,
        "up.weight_scale_2": second,
        "up.input_scale": np.float32(0.1),
    }
    values = fp4_of(packed) * spread(scales.astype(np.float32) * second, (30, 48), (1, 16))
    settings = {"quant_algo": "NVFP4", "group_size": 16}
    documents = {"config": {"quantization_config": settings | {"quant_method": "modelopt"}}}
    if not in_config:
        documents = {"config": {}, "hf_quant_config": {"quantization": settings}}
    return {"tensors": tensors, **documents}, {"up.weight": values}


def gpt_oss():
    rng = np.random.default_rng(2)
    blocks = rng.integers(0, 256, (3, 50, 2, 16), np.uint8)
    scales = rng.integers(115, 130, (3, 50, 2), np.uint8)
    values = (fp4_of(blocks) * 2.0 ** (scales[..., None] - 127.0)).reshape(3, 50, 64)
    tensors = {
        "mlp.experts.down_proj_blocks": blocks,
        "mlp.experts.down_proj_scales": scales,
        "mlp.experts.down_proj_bias": weights((3, 50), BF16),
    }
    arguments = {"tensors": tensors, "config": {"quantization_config": {"quant_method": "mxfp4"}}}
    return arguments, {"mlp.experts.down_proj": values.swapaxes(1, 2)}


def msmodelslim():
    """A layer in each kind of scheme."""
    rng, tensors, labels, values = np.random.default_rng(3), {}, {}, {}

    def layer(name, label, exact, **parts):
        tensors.update({f"{name}.{part}": x for part, x in parts.items()})
        labels.update({f"{name}.{part}": label for part in parts})
        values[f"{name}.weight"] = exact

    q, packed = rng.integers(-128, 128, (30, 48), np.int8), rng.integers(0, 256, (30, 24), np.uint8)
    fp8 = rng.normal(0, 90, q.shape).clip(-448, 448).astype(E4M3)
    exponents = rng.integers(115, 130, (30, 2), np.uint8)
    powers = spread(2.0 ** (exponents - 127.0), q.shape, (1, 32))
    layer("a", "W8A8_MXFP8", fp8.astype("f8") * powers, weight=fp8, weight_scale=exponents)
    layer("b", "W4A4_MXFP4", fp4_of(packed) * powers, weight=packed, weight_scale=exponents)

    scales = rng.uniform(1e-4, 1e-3, (30, 3)).astype("f4")
    offsets = rng.integers(-9, 9, (30, 3)).astype("f4")
    exact = (q - spread(offsets, q.shape, (1, 16))) * spread(scales, q.shape, (1, 16))
    layer("c", "W8A16", exact, weight=q, weight_scale=scales, weight_offset=offsets)

    scale = scales[:, :1].astype("f8")
    plain = {"weight_scale": scales[:, :1], "weight_offset": np.zeros((30, 1), "f4")}
    layer("d", "W8A8_DYNAMIC", q * scale, weight=q, **plain)
    layer("e", "WFP8AFP8_DYNAMIC", fp8.astype("f8") * scale, weight=fp8, **plain)
    q4 = q >> 4
    pairs = (q4[::2] & 15) | (q4[1::2] << 4)
    layer("f", "W4A8_DYNAMIC", q4 * scale, weight=pairs, scale_bias=scales[:, :1], **plain)

    static = {"input_scale": np.float32([0.25]), "input_offset": np.float32([3])}
    static["quant_bias"], product = np.arange(30, dtype="i4"), scales[:, 0] * np.float32(0.25)
    exact = (q * scale).astype("f4")
    layer("g", "W8A8", exact, weight=q, deq_scale=product, **static)
    layer("h", "W8A8", exact, weight=q, deq_scale=product.view("i4").astype("i8"), **static)

    tensors["norm.weight"], labels["norm.weight"] = weights(9, BF16), "FLOAT"
    description = labels | {"version": "1.0.0", "group_size": 16}
    return {"tensors": tensors, "config": {}, "quant_model_description": description}, values
