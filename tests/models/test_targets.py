"""What is written for other tools, checked without them."""

import ml_dtypes
import numpy as np
import pytest
from support.checkpoints import files_of, weights
from support.command import tilecast
from support.layouts import (
    DOWN,
    GATE,
    LINEAR,
    LLAMA,
    OUT,
    UP,
    K,
    Q,
    V,
    all_stored,
    config_of,
    llama_tensors,
    save_model,
)

import tilecast as tc

CT, ASCEND = "compressed-tensors", "msmodelslim"


@pytest.mark.parametrize(
    "fmt, bits, label, dtype, width",
    [
        ("mxfp8", None, "W8A8_MXFP8", "F8_E4M3", 256),
        ("mxfp4", None, "W4A4_MXFP4", "U8", 128),
        ("mxfp4", 8, "W4A8_MXFP", "U8", 128),
    ],
)
def test_msmodelslim_holds_mx_blocks(llama, tmp_path, fmt, bits, label, dtype, width):
    done = tc.checkpoint.convert(
        llama, new := tmp_path / "new", fmt, target=ASCEND, activation_bits=bits
    )
    assert (done.target, done.scheme, done.converted.keys()) == (ASCEND, label, LINEAR.keys())
    held, blocks = all_stored(new), tc.block_quantize(llama_tensors()[DOWN], fmt)
    assert held[DOWN] == (dtype, (128, width), blocks.elements.tobytes())
    assert held[f"{DOWN}_scale"] == ("U8", (128, 8), blocks.scales.tobytes())
    labels = {name: label if "_proj" in name else "FLOAT" for name in held}
    facts = {"version": "1.0.0", "model_quant_type": label, "group_size": 32}
    assert config_of(new, "quant_model_description") == labels | facts | {
        "metadata": {},
        "optional": {},
    }
    assert config_of(new) == LLAMA
    assert sorted(path.name for path in new.glob("*safetensors*")) == [
        "quant_model_weights-00001-of-00002.safetensors",
        "quant_model_weights-00002-of-00002.safetensors",
        "quant_model_weights.safetensors.index.json",
    ]


def test_msmodelslim_holds_int8_with_scales_that_survive_loading_in_bf16(llama, tmp_path):
    done = tc.checkpoint.convert(llama, new := tmp_path / "new", "int8", target=ASCEND)
    w, held = llama_tensors()[K].astype("f4"), all_stored(new)
    scales = (
        (abs(w).max(1, keepdims=True) / np.float32(127)).astype(ml_dtypes.bfloat16).astype("f4")
    )
    assert done.scheme == "W8A8_DYNAMIC"
    assert held[K] == ("I8", w.shape, np.rint(w / scales).clip(-128, 127).astype("i1").tobytes())
    assert held[f"{K}_scale"] == ("F32", (64, 1), scales.tobytes())
    assert held[f"{K}_offset"] == ("F32", (64, 1), bytes(4 * 64))


def test_fused_layers_share_one_nvfp4_tensor_scale(llama, tmp_path, small_slabs):
    tc.checkpoint.convert(llama, new := tmp_path / "new", "nvfp4", target=CT)
    held, tensors = all_stored(new), llama_tensors()
    for group in ([Q, K, V], [GATE, UP], [OUT], [DOWN]):
        scale = max(abs(tensors[name].astype("f4")).max() for name in group) / np.float32(2688)
        for name in group:
            blocks = tc.block_quantize(tensors[name], "nvfp4", tensor_scale=scale)
            assert held[f"{name}_global_scale"] == ("F32", (1,), (np.float32(1) / scale).tobytes())
            assert held[f"{name}_packed"][2] == blocks.elements.tobytes()
            assert held[f"{name}_scale"][2] == blocks.scales.tobytes()


@pytest.mark.parametrize(
    "target, fmt",
    [
        (CT, "int4:group:block_size=32:zero_point"),
        (CT, "int4:channel:zero_point"),
        (CT, "int8:channel"),
        (CT, "e4m3:tile:block_size=16"),
        (CT, "e4m3:tensor"),
        (ASCEND, "int8:channel"),
    ],
)
def test_slabs_and_layouts_do_not_show_in_the_values(tmp_path, out, monkeypatch, target, fmt):
    tensors = {"tall.weight": weights((43, 64)), "long.weight": weights((3, 960))}
    source = save_model(tmp_path / "model", tensors, {})
    tc.checkpoint.convert(source, out, fmt)
    tc.checkpoint.convert(source, tmp_path / "whole", fmt, target=target)
    monkeypatch.setattr("tilecast.checkpoint.quantizing.SLAB_ELEMENTS", 700)
    tc.checkpoint.convert(source, tmp_path / "cut", fmt, target=target)
    assert files_of(tmp_path / "cut") == files_of(tmp_path / "whole")
    ours, theirs = tc.checkpoint.load(out), tc.checkpoint.load(tmp_path / "cut")
    assert all(ours[name].tobytes() == theirs[name].tobytes() for name in tensors)


def test_heads_and_routers_are_taken_only_by_their_very_names(tmp_path):
    names = ["lm_head.weight", "mlp.gate.weight", "mlp.experts.0.w2.weight", "wte.weight"]
    source = save_model(tmp_path / "model", dict.fromkeys(names, weights((4, 32))), {})
    done = tc.checkpoint.convert(source, tmp_path / "a", "mxfp4", target=CT, include="*")
    assert list(done.converted) == [names[2]]
    tc.checkpoint.convert(source, tmp_path / "b", "mxfp4", target=CT, include=["*", "lm_head"])
    *names, pattern = config_of(tmp_path / "b")["quantization_config"]["ignore"]
    assert names == ["mlp.gate", "wte"] and "lm_head" not in pattern


def test_our_own_layout_is_marked_and_can_go_on_to_a_target(llama, tmp_path):
    result = tilecast("convert", llama, own := tmp_path / "own", "--to", "hif8:tensor")
    assert "only tilecast reads" in result.err and "--target" in result.err
    assert "--target" in config_of(own)["quantization_config"]["tilecast"]
    assert tilecast("convert", own, back := tmp_path / "back", "--to", "bf16").err == ""
    assert config_of(back) == LLAMA
    with pytest.warns(match="became BF16"):
        tc.checkpoint.convert(own, new := tmp_path / "new", "mxfp8", target=CT)
    assert all_stored(new)["lm_head.weight"] == all_stored(back)["lm_head.weight"]


@pytest.mark.parametrize(
    "options, words",
    [
        ("--to hif4 --target compressed-tensors", "has no scheme for hif4"),
        ("--to nvfp4 --target msmodelslim", "has no scheme for nvfp4"),
        ("--to e5m2 --target msmodelslim", "has no scheme for E5M2"),
        ("--to mxfp4 --target gguf", "target"),
        ("--to mxfp4 --activation-bits 4", "goes with a target"),
        ("--to nvfp4 --target compressed-tensors --activation-bits 4", "of 16 bits, not 4"),
        ("--to e4m3:none --target compressed-tensors", "not none"),
        ("--to int8 --zero-point --target msmodelslim", "without zero points"),
        ("--to mxfp4 --axis 0 --target msmodelslim", "along axis 1"),
        ("--to mxfp4 --block-size 16 --target msmodelslim", "blocks of 32"),
        ("--to int4 --block-size 96 --target compressed-tensors", "a multiple of 96"),
        (
            "--to int8 --target msmodelslim --include model.embed_tokens.weight",
            "not a plain linear",
        ),
    ],
)
def test_what_a_target_lacks_is_refused(llama, tmp_path, options, words):
    result = tilecast("convert", llama, tmp_path / "new", *options.split())
    assert result.status == 2 and words in result.err
    assert list(tmp_path.iterdir()) == [llama]


def test_a_target_needs_folders_and_linear_layers(llama, tmp_path, out):
    with pytest.raises(tc.ArgumentError, match="to a new folder"):
        tc.checkpoint.convert(llama, out, "mxfp4", target=CT)
    gpt2 = save_model(
        tmp_path / "gpt2", {"c_fc.weight": weights((32, 32))}, {"model_type": "gpt2"}, 1
    )
    with pytest.raises(tc.ArgumentError, match="Conv1D"):
        tc.checkpoint.convert(gpt2, tmp_path / "new", "mxfp4", target=CT)
