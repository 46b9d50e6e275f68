"""What is written for each runtime and each family, checked without the runtimes."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from support.checkpoints import save, weights
from support.command import tilecast
from support.layouts import (
    BF16,
    E4M3,
    LLAMA,
    K,
    Q,
    V,
    all_stored,
    block_fp8,
    config_of,
    llama_tensors,
    save_model,
)

import tilecast as tc

CT, ASCEND = "compressed-tensors", "msmodelslim"
EXPERTS = "model.layers.0.mlp.experts"
GRANITE = "model.layers.0.block_sparse_moe"


def model_of(folder, family, shapes):
    tensors = {
        name: weights(shape, BF16, n) * (n + 1) for n, (name, shape) in enumerate(shapes.items())
    }
    tensors = {name: values.astype(BF16) for name, values in tensors.items()}
    return save_model(folder / "model", tensors, {"model_type": family}, 1), tensors


def mixture(folder, width=64):
    shapes = {f"{EXPERTS}.{n}.{x}_proj.weight": (64, 64) for n in range(2) for x in ("gate", "up")}
    shapes |= {f"{EXPERTS}.{n}.down_proj.weight": (64, width) for n in range(2)}
    return model_of(folder, "qwen3_moe", {Q: (64, 64), **shapes})[0]


def stacks(folder, family, is_transposed=True):
    shapes = {"gate_up_proj": (2, 640, 32), "down_proj": (2, 32, 320)}
    shapes = {
        f"{EXPERTS}.{x}": (n, b, a) if is_transposed else (n, a, b)
        for x, (n, a, b) in shapes.items()
    }
    return model_of(folder, family, {Q: (32, 32), **shapes})


def is_ignored(folder, layer):
    entries = config_of(folder)["quantization_config"]["ignore"]
    return any(re.match(x[3:], layer) if x.startswith("re:") else x == layer for x in entries)


@pytest.mark.parametrize(
    "options, words",
    [
        (f"--to nvfp4 --target {CT}", "drops the tensor scales of NVFP4 experts"),
        (
            f"--to e4m3 --target {CT} --runtime vllm --activation-bits 16",
            "with --activation-bits 8",
        ),
        (
            f"--to mxfp8 --target {CT} --runtime vllm --activation-bits 16",
            "use --activation-bits 8",
        ),
        (f"--to mxfp4 --target {CT} --runtime vllm --activation-bits 16", "--activation-bits 4"),
        (f"--to e4m3:tensor --target {CT} --runtime vllm", "only as e4m3:channel"),
        (f"--to mxfp4 --target {CT} --runtime vllm-ascend", "use --target msmodelslim"),
        (f"--to e4m3:tensor --target {CT} --runtime vllm-ascend", "takes only int8:channel"),
        (f"--to int4:block_size=64 --target {CT} --runtime vllm-ascend", "block_size=32"),
        (f"--to int4 --target {CT} --runtime vllm-ascend --include {Q}", "int4 only for experts"),
        ("--to W8A16 --target msmodelslim", "no W8A16 for experts"),
        ("--to int8 --target msmodelslim --runtime vllm", "vllm-ascend does"),
        (f"--to int8 --target {CT} --runtime sglang", "transformers, vllm"),
        ("--to int8 --runtime vllm", "runtime goes with a target"),
        ("--to int8 --linear x", "linear goes with a target"),
        ("--to mxfp4 --target gpt-oss", "not a stack of gpt-oss experts"),
        ("--to pack-quantized", "--to s8 --target compressed-tensors"),
        ("--to W8A16", "--target msmodelslim"),
        (f"--to W4A8_MXFP --target {CT}", "--to mxfp4 --target msmodelslim --activation-bits 8"),
        ("--to W4A8_DYNAMIC", "only reads W4A8_DYNAMIC"),
    ],
)
def test_what_a_runtime_lacks_is_refused(tmp_path, options, words):
    result = tilecast("convert", mixture(tmp_path), tmp_path / "new", *options.split())
    assert result.status == 2 and words in result.err
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "fmt, target, runtime, scheme, bits, count",
    [
        ("nvfp4", CT, "vllm", "nvfp4-pack-quantized", 16, 7),
        ("mxfp4", CT, "vllm", "mxfp4-pack-quantized", 4, 7),
        ("e4m3", CT, "vllm", "float-quantized", 8, 7),
        ("e4m3", CT, "vllm-ascend", "float-quantized", 8, 7),
        ("int8", CT, "vllm-ascend", "int-quantized", 8, 7),
        ("int4", CT, "vllm-ascend", "pack-quantized", 16, 6),
        ("e4m3", ASCEND, None, "W8A8FP8_DYNAMIC", 8, 7),
        ("W4A8_MXFP", None, None, "W4A8_MXFP", 8, 7),
        ("fp8_dynamic", None, None, "float-quantized", 8, 7),
        ("W4A16:block_size=32", CT, None, "pack-quantized", 16, 7),
    ],
)
def test_the_defaults_suit_the_runtime(tmp_path, fmt, target, runtime, scheme, bits, count):
    source = mixture(tmp_path)
    done = tc.checkpoint.convert(source, tmp_path / "new", fmt, target=target, runtime=runtime)
    assert (done.scheme, done.activation_bits, len(done.converted)) == (scheme, bits, count)
    assert done.load_failure is None


def test_w8a8fp8_dynamic(llama, tmp_path):
    tc.checkpoint.convert(llama, new := tmp_path / "new", "W8A8FP8_DYNAMIC")
    w, held = llama_tensors()[K].astype("f4"), all_stored(new)
    scales = (abs(w).max(1, keepdims=True) / np.float32(448)).astype(BF16).astype("f4")
    assert held[K] == ("F8_E4M3", w.shape, (w / scales).clip(-448, 448).astype(E4M3).tobytes())
    assert held[f"{K}_scale"] == ("F32", (64, 1), scales.tobytes())
    assert held[f"{K}_offset"] == ("F32", (64, 1), bytes(4 * 64))
    assert config_of(new, "quant_model_description")[K] == "W8A8FP8_DYNAMIC"


@pytest.mark.parametrize(
    "options", ["W4A8_MXFP", "W8A8_MXFP8", f"int4 --target {CT} --runtime vllm"]
)
def test_the_advice_on_rows_can_be_followed(tmp_path, options):
    command = ["convert", mixture(tmp_path, 96), tmp_path / "new", "--to", *options.split()]
    advice = tilecast(*command).err.partition("; use ")[2].partition(", or")[0]
    remedy = shlex.split(advice.replace("block_size=", "--block-size "))
    assert remedy and tilecast(*command, *remedy).status == 0


def test_the_advice_on_rows_names_stacks_as_the_source_does(tmp_path):
    shapes = {"input_linear": (2, 192, 64), "output_linear": (2, 64, 96)}
    shapes = {f"{GRANITE}.{kind}.weight": shape for kind, shape in shapes.items()}
    source, _ = model_of(tmp_path, "granitemoe", shapes | {Q: (64, 64)})
    command = ["convert", source, tmp_path / "new", "--to", "W8A8_MXFP8"]
    remedy = shlex.split(tilecast(*command).err.partition("; use ")[2])
    assert "1 of 3 tensors" in tilecast(*command, *remedy).out


def test_vllm_gets_one_tensor_scale_for_each_fused_layer(llama, tmp_path, small_slabs):
    tc.checkpoint.convert(llama, new := tmp_path / "a", "e4m3:tensor", target=CT, runtime="vllm")
    largest = max(abs(llama_tensors()[name].astype("f4")).max() for name in (Q, K, V))
    scale = np.array(largest / np.float32(448)).astype(BF16).tobytes()
    assert {all_stored(new)[f"{name}_scale"][2] for name in (Q, K, V)} == {scale}

    names = [f"model.layers.0.linear_attn.in_proj_{x}.weight" for x in ("qkv", "z", "b", "a")]
    source, _ = model_of(tmp_path, "qwen3_5", dict.fromkeys(names, (8, 32)))
    tc.checkpoint.convert(source, new := tmp_path / "b", "nvfp4", target=CT)
    qkv, z, b, a = (all_stored(new)[f"{name}_global_scale"] for name in names)
    assert qkv == z != b == a


@pytest.mark.parametrize(
    "family, runtime, is_transposed",
    [("llama4_text", None, True), ("qwen3_vl_moe", "vllm", True), ("qwen3_5_moe", None, False)],
)
@pytest.mark.parametrize("fmt", ["mxfp4", "int8"])
def test_stacks_are_split(tmp_path, small_slabs, family, runtime, is_transposed, fmt):
    source, tensors = stacks(tmp_path, family, is_transposed)
    both, down = (tensors[f"{EXPERTS}.{x}_proj"] for x in ("gate_up", "down"))
    if is_transposed:
        both, down = both.swapaxes(1, 2), down.swapaxes(1, 2)
    apart = {Q: tensors[Q]}
    for n in range(2):
        kinds = {"gate": both[n, :320], "up": both[n, 320:], "down": down[n]}
        apart |= {f"{EXPERTS}.{n}.{kind}_proj.weight": x for kind, x in kinds.items()}
    by_hand = save_model(tmp_path / "apart", apart, {"model_type": family}, 1)
    for folder in (source, by_hand):
        tc.checkpoint.convert(folder, f"{folder}-new", fmt, target=CT, runtime=runtime)
    assert all_stored(tmp_path / "model-new") == all_stored(tmp_path / "apart-new")


def test_split_experts_are_not_written_as_floats_that_transformers_would_drop(tmp_path, out):
    tc.checkpoint.convert(stacks(tmp_path, "llama4")[0], new := tmp_path / "new", "e4m3", target=CT)
    with pytest.raises(tc.ArgumentError, match="only with its experts stacked"):
        tc.checkpoint.convert(new, tmp_path / "back", "bf16")
    assert len(tc.checkpoint.convert(new, out, "bf16").converted) == 7


def test_gpt_oss_experts(tmp_path, small_slabs):
    source, tensors = stacks(tmp_path, "gpt_oss")
    result = tilecast(
        "convert",
        source,
        new := tmp_path / "a",
        "--to",
        "mxfp4",
        "--target",
        CT,
        "--runtime",
        "vllm",
    )
    assert "gate_up_proj is a stack" in result.out and "--target gpt-oss" in result.out
    assert is_ignored(new, f"{EXPERTS}.0.w1") and not is_ignored(new, Q[: -len(".weight")])

    tc.checkpoint.convert(source, new := tmp_path / "b", "mxfp4", target="gpt-oss")
    name, held = f"{EXPERTS}.down_proj", all_stored(new)
    blocks = tc.block_quantize(tensors[name].swapaxes(1, 2), "mxfp4")
    assert held[f"{name}_blocks"] == ("U8", (2, 32, 10, 16), blocks.elements.tobytes())
    assert held[f"{name}_scales"] == ("U8", (2, 32, 10), blocks.scales.tobytes())
    assert held[Q] == all_stored(source)[Q]


def test_vllm_ascend_is_told_of_every_float_layer(tmp_path):
    moe = "model.layers.0.block_sparse_moe"
    shapes = {Q: (32, 32), f"{moe}.router.layer.weight": (2, 32)}
    source, _ = model_of(
        tmp_path, "granitemoe", shapes | {f"{moe}.input_linear.weight": (2, 8, 32)}
    )
    options = {"target": ASCEND, "exclude": "*.input_linear"}
    done = tc.checkpoint.convert(source, new := tmp_path / "new", "int8", **options)
    labels = config_of(new, "quant_model_description")
    assert list(done.converted) == [Q]
    assert labels[f"{moe}.router.layer.weight"] == "FLOAT"
    assert labels[f"{moe}.experts.0.down_proj.weight"] == "FLOAT"


def test_vllm_ascend_is_told_of_experts_as_a_whole(tmp_path):
    tc.checkpoint.convert(mixture(tmp_path), new := tmp_path / "new", "W8A8_DYNAMIC")
    assert config_of(new, "quant_model_description")[f"{EXPERTS}.weight"] == "W8A8_DYNAMIC"
    assert len(tc.checkpoint.load(new)) == 7


def test_vllm_ascend_does_not_take_a_layer_for_its_longer_namesake(tmp_path):
    shapes = {
        "a.dense.weight": (8, 8),
        "a.dense_norm.weight": (8,),
        "a.dense_4h_to_h.weight": (8, 8),
    }
    source, _ = model_of(tmp_path, "bloom", shapes)
    tc.checkpoint.convert(source, new := tmp_path / "new", "int8", target=ASCEND)
    assert "a.dense_norm.weight" not in config_of(new, "quant_model_description")
    with pytest.raises(tc.ArgumentError, match="would take 'a.dense' for float"):
        tc.checkpoint.convert(source, tmp_path / "b", "int8", target=ASCEND, exclude="*4h*")


def test_an_unknown_family_is_refused_until_its_linear_layers_are_stated(tmp_path):
    names = ["tok.weight", "layers.0.wqkv.weight", "layers.1.wqkv.weight", "layers.0.route.weight"]
    source, _ = model_of(tmp_path, "novel", dict.fromkeys(names, (8, 32)))
    command = ["convert", source, new := tmp_path / "new", "--to", "int8", "--target", CT]
    result = tilecast(*command)
    assert result.status == 2 and "--linear" in result.err and "'layers.*.wqkv'" in result.err
    result = tilecast(*command, "--linear", "layers.*.wqkv", "--json")
    assert list(json.loads(result.out)["converted"]) == names[1:3]
    assert is_ignored(new, "layers.0.route") and not is_ignored(new, "layers.0.wqkv")


def test_llamas_names_do_not_make_a_family_known(tmp_path):
    source = save_model(tmp_path / "model", llama_tensors(), LLAMA | {"model_type": "novel"})
    with pytest.raises(tc.ArgumentError, match="does not know the family 'novel'"):
        tc.checkpoint.convert(source, tmp_path / "new", "int8", target=CT)
    done = tc.checkpoint.convert(source, tmp_path / "new", "int8", target=CT, linear="*_proj")
    assert len(done.converted) == 7


@pytest.mark.parametrize("target, runtime", [(CT, "vllm"), (CT, "vllm-ascend"), (ASCEND, None)])
def test_vllm_gets_floats_where_its_models_have_no_quantization(tmp_path, target, runtime):
    tower, text = "vision_tower.vision_model.encoder.layers.0.mlp.fc1.weight", f"language_model.{Q}"
    names = [tower, "multi_modal_projector.linear.weight", text]
    source, _ = model_of(tmp_path, "paligemma", dict.fromkeys(names, (8, 32)))
    options = {"target": target, "runtime": runtime}
    done = tc.checkpoint.convert(source, tmp_path / "a", "int8", **options)
    assert list(done.converted) == [text] and "--linear" in done.unquantized[tower].reason
    done = tc.checkpoint.convert(source, tmp_path / "b", "int8", linear="vision_tower", **options)
    assert set(done.converted) == {tower, text}


def test_vllm_is_not_offered_a_quantized_head(llama, tmp_path):
    done = tc.checkpoint.convert(llama, tmp_path / "new", "int8", target=CT, runtime="vllm")
    assert done.unquantized["lm_head.weight"].reason == "is a layer that vllm loads only as floats"


def test_the_summary_lists_what_stayed_float_and_its_advice_can_be_followed(llama, tmp_path):
    command = ["--to", "int8", "--target", CT]
    out = tilecast("convert", llama, tmp_path / "a", *command).out
    assert "model.embed_tokens.weight is not a plain linear layer" in out
    advice = shlex.split(re.search(r"lm_head.weight is spared by default; (.*) takes it", out)[1])
    assert "8 of 12 tensors" in tilecast("convert", llama, tmp_path / "b", *command, *advice).out
    refusal = tilecast("convert", llama, tmp_path / "c", *command, "--include", "*embed*").err
    assert "not a plain linear layer" in refusal and "exact name" not in refusal


def test_a_tied_head_is_not_quantized(tmp_path):
    source = save_model(tmp_path / "model", llama_tensors(), LLAMA | {"tie_word_embeddings": True})
    with pytest.raises(tc.ArgumentError, match="tied to the embedding"):
        tc.checkpoint.convert(source, tmp_path / "new", "int8", target=CT, include=["*", "lm_head"])


@pytest.mark.filterwarnings("always")
def test_a_loaders_own_fault_is_announced(tmp_path):
    source, _ = model_of(tmp_path, "t5", {"encoder.block.0.layer.0.SelfAttention.q.weight": (8, 8)})
    result = tilecast("convert", source, tmp_path / "a", "--to", "int8", "--target", CT)
    assert result.status == 0 and "It does load --to e4m3" in result.err
    assert "CompressedTensorsConfig(dequantize=True)" in result.err
    assert tilecast("convert", source, tmp_path / "b", "--to", "e4m3", "--target", CT).err == ""


def test_experts_that_transformers_would_leave_random_are_refused(tmp_path):
    names = [f"backbone.layers.0.mixer.{x}.weight" for x in ("q_proj", "experts.0.up_proj")]
    source, _ = model_of(tmp_path, "nemotron_h", dict.fromkeys(names, (8, 32)))
    options = {"target": CT, "exclude": "*.experts"}
    with pytest.raises(tc.ArgumentError, match="random experts; use --to e4m3"):
        tc.checkpoint.convert(source, tmp_path / "new", "int8", **options)
    assert tc.checkpoint.convert(source, tmp_path / "new", "e4m3", **options).load_failure is None


def test_quantize_points_to_convert(llama, tmp_path):
    result = tilecast("quantize", llama, tmp_path / "new", "--to", "int8")
    assert result.status == 2 and f"tilecast convert {llama}" in result.err


def test_converting_imports_no_framework(llama, tmp_path):
    script = (
        "import sys, tilecast as tc; tc.checkpoint.convert(*sys.argv[1:], 'W8A8_DYNAMIC');"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, llama, tmp_path / "new"], check=True)


def test_a_lone_shard_whose_scales_are_in_the_next_is_refused(tmp_path):
    tensors, folder = block_fp8()[0]["tensors"], tmp_path / "shards"
    folder.mkdir()
    shard = save(folder / "a.safetensors", {"up.weight": tensors.pop("up.weight")})
    save(folder / "b.safetensors", tensors)
    with pytest.raises(tc.FileError, match="looks quantized with block FP8"):
        tc.checkpoint.convert(shard, tmp_path / "out.safetensors", "bf16")


@pytest.mark.parametrize(
    "family, module, kinds",
    [
        (
            "granitemoehybrid",
            GRANITE,
            {"input_linear.weight": "gate up", "output_linear.weight": "down"},
        ),
        (
            "gemma4",
            "model.layers.0",
            {"experts.gate_up_proj": "gate up", "experts.down_proj": "down"},
        ),
        ("step3p7", "model.layers.0.moe", {f"{x}_proj.weight": x for x in ("gate", "up", "down")}),
    ],
)
def test_stacks_that_only_vllm_takes_split(tmp_path, family, module, kinds):
    shapes = {f"{module}.{x}": (2, 64 * len(held.split()), 64) for x, held in kinds.items()}
    source, tensors = model_of(tmp_path, family, shapes | {Q: (64, 64)})
    done = tc.checkpoint.convert(source, new := tmp_path / "a", "e4m3", target=CT)
    assert all("--runtime vllm quantizes it" in done.unquantized[x].reason for x in shapes)
    assert list(done.converted) == [Q] and is_ignored(new, f"{module}.experts.0.up_proj")

    for target, runtime in ((ASCEND, None), (CT, "vllm")):
        new = tmp_path / target
        tc.checkpoint.convert(source, new, "mxfp8", target=target, runtime=runtime)
        values = tc.checkpoint.load(new)
        for stack, held in kinds.items():
            rows = [values[f"{module}.experts.1.{x}_proj.weight"] for x in held.split()]
            expected = tc.block_quantize(tensors[f"{module}.{stack}"][1], "mxfp8").dequantize()
            assert b"".join(x.tobytes() for x in rows) == expected.tobytes()
    assert not is_ignored(new, f"{module}.experts.0.up_proj")
    with pytest.raises(tc.ArgumentError, match="random experts in their place"):
        tc.checkpoint.convert(new, tmp_path / "again", "e4m3", target=CT)


def test_stacks_that_no_target_holds_are_named_and_described_as_float(tmp_path):
    source, _ = model_of(tmp_path, "aria", {Q: (8, 8), f"{EXPERTS}.fc1.weight": (2, 8, 8)})
    done = tc.checkpoint.convert(source, new := tmp_path / "a", "e4m3", target=CT)
    assert "without --target" in done.unquantized[f"{EXPERTS}.fc1.weight"].reason
    assert is_ignored(new, f"{EXPERTS}.0.up_proj")
    assert len(tc.checkpoint.convert(source, tmp_path / "b", "int8").converted) == 2


# Published names of a layer, and the module that transformers 5.27 loads it into.
@pytest.mark.parametrize(
    "family, layer, module",
    [
        ("vit", "vit.encoder.layer.{}.intermediate.dense", "vit.layers.{}.mlp.fc1"),
        ("nomic_bert", "encoder.layers.{}.mlp.fc2", "layers.{}.mlp.down_proj"),
        ("laguna", "layers.{}.mlp.shared_expert.up_proj", "layers.{}.mlp.shared_experts.up_proj"),
        ("video_llava", "{}_tower.vision_model.encoder.fc1", "model.{}_tower.encoder.fc1"),
    ],
)
def test_an_exclusion_holds_in_files_of_another_class_or_age(tmp_path, family, layer, module):
    left, taken = ("image", "video") if "tower" in layer else (0, 1)
    shapes = {f"{layer.format(x)}.weight": (8, 8) for x in (left, taken)}
    source, new = model_of(tmp_path, family, shapes)[0], tmp_path / "new"
    tc.checkpoint.convert(source, new, "e4m3", target=CT, exclude=layer.format(left))
    assert is_ignored(new, module.format(left)) and not is_ignored(new, module.format(taken))
    assert is_ignored(new, "pooler.dense")  # which AutoModel adds to a masked language model


def test_a_head_that_is_tied_by_default_is_not_offered(tmp_path):
    tensors = llama_tensors()
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    source = save_model(tmp_path / "model", tensors, {"model_type": "gemma2"})
    done = tc.checkpoint.convert(source, tmp_path / "new", "e4m3", target=CT)
    assert "is tied" in done.unquantized["lm_head.weight"].reason


@pytest.mark.parametrize("extra", ["model.layers.1", "mtp.layers.0"])
def test_float_experts_in_a_layer_that_transformers_skips_do_no_harm(tmp_path, extra):
    names = [f"{x}.mlp.experts.0.up_proj.weight" for x in ("model.layers.0", extra)]
    config = {"model_type": "deepseek_v3", "num_hidden_layers": 1}
    source = save_model(tmp_path / "model", dict.fromkeys(names, weights((8, 8), BF16)), config, 1)
    done = tc.checkpoint.convert(source, tmp_path / "new", "int8", target=CT, exclude=extra)
    assert done.load_failure is None
