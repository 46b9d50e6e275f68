"""A conversion gives a model that can be used, or is refused and writes nothing."""

import json

import numpy as np
import pytest
from support import layouts
from support.checkpoints import MATRICES, model, save, weights
from support.command import tilecast
from support.layouts import E4M3, LINEAR, K, Q, save_model

import tilecast as tc

CT = "compressed-tensors"


def assert_refused(source, tmp_path, options, words):
    before = set(tmp_path.iterdir())
    output = tmp_path / ("new" if source.is_dir() else "new.safetensors")
    result = tilecast("convert", source, output, *options.split())
    assert result.status == 2 and words in result.err, result
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("fmt", tc.FORMATS, ids=str)
def test_every_type_keeps_the_weights_or_is_refused(source, out, tmp_path, fmt):
    if str(fmt) in ("E8M0", "S32", "S64", "U16", "U32", "U64"):
        assert_refused(source, tmp_path, f"--to {fmt}", f"or {fmt}:none to cast them anyway")
        return
    done = tc.checkpoint.convert(source, out, fmt)
    assert done.scaling == tc.checkpoint.report(source, fmt).results[0].scaling
    for name in MATRICES:
        before, after = model()[name].astype("f8"), tc.checkpoint.load(out, "fp64")[name]
        assert np.linalg.norm(before - after.to_numpy()) < np.linalg.norm(before) / 4


def test_the_usual_scalings(source):
    report = tc.checkpoint.report(source, "int8,uint8,int4,uint4,e2m1,e3m2,e4m3,int8:none")
    scalings = ["channel"] * 2 + ["group"] * 4 + ["none"] * 2
    assert [result.scaling for result in report.results] == scalings
    assert [x.format for x in report.results if "zero_point" in x.options] == ["U8", "U4X2"]


def test_a_file_of_one_layer_is_a_model_too(tmp_path, out):
    tc.save(source := tmp_path / "one.safetensors", weights((4, 32)), tensor="mlp.weight")
    assert "scaling: per channel" in tilecast("convert", source, out, "--to", "int8").out


def test_explain_names_a_plain_cast_so_that_convert_repeats_it(source, out):
    tc.checkpoint.convert(source, out, "e3m2:none")
    assert {x.recipe for x in tc.checkpoint.explain(source, out).findings} == {"E3M2:none"}


@pytest.mark.parametrize(
    "value, options, words",
    [
        (1000, "--to e4m3", "too large for E4M3; give it scales with E4M3:channel"),
        (1e5, "--to fp16", "too large for FP16; choose a wider type"),
        (1e5, "--to hif8", "too large for HiF8"),
        (1000, "--to int8:none", "too large for S8"),
        (np.inf, "--to e4m3", "which E4M3 cannot keep"),
        (np.nan, "--to bf16 --saturate", "which BF16 cannot keep"),
        *(
            (value, f"--to {fmt}", "NaN, infinite or beyond FP32")
            for value in (-np.inf, np.nan)
            for fmt in ("mxfp4", "mxfp8", "nvfp4", "hif4", "int8", "e4m3:tile")
        ),
        (1e300, "--to int8", "beyond FP32"),
        (1e300, "--to nvfp4", "beyond FP32"),
    ],
)
def test_a_weight_that_the_type_cannot_hold(tmp_path, small_slabs, value, options, words):
    w = weights((40, 64), np.float64 if value == 1e300 else np.float32)
    w[30, 5] = value
    source = save(tmp_path / "in.safetensors", {"fine": weights((2, 32)), "w": w})
    assert_refused(source, tmp_path, options, words)
    assert_refused(source, tmp_path, options, "'w' has a weight")


def test_what_the_user_asks_for_or_the_type_keeps_is_written(tmp_path, out):
    source = save(tmp_path / "in.safetensors", {"w": np.float32([[1, 1000, -np.inf]])})
    for fmt, values in (("e4m3:saturate=true", [1, 448, -448]), ("bf16", [1, 1000, -np.inf])):
        tc.checkpoint.convert(source, out, fmt)
        assert tc.checkpoint.load(out)["w"].tolist() == [values]


def test_a_tensor_that_would_become_zeros(tmp_path, out, small_slabs):
    tiny, padded = weights((40, 64)) / 1000, weights((40, 64))
    padded[25:] *= 1e-9  # as the unused rows of an embedding are
    sparse = weights((40, 64)) * (np.arange(64) % 8 == 0)
    source = save(tmp_path / "in.safetensors", {"tiny": tiny, "padded": padded, "sparse": sparse})
    assert_refused(source, tmp_path, "--to e4m3", "most weights of 'tiny' are too small")
    assert len(tc.checkpoint.convert(source, out, "e4m3", exclude="tiny").converted) == 2
    assert len(tc.checkpoint.convert(source, out, "e4m3:none").converted) == 3


def test_a_pattern_may_name_a_layer_or_a_module(llama, out):
    done = tc.checkpoint.convert(llama, out, "hif8", exclude=["lm_head", "*.embed_tokens"])
    assert done.converted.keys() == LINEAR.keys()
    measured = tc.checkpoint.report(llama, "hif8", include="model.layers.0.self_attn").shapes
    assert measured.keys() == {name for name in LINEAR if "self_attn" in name}


@pytest.mark.parametrize(
    "options, words",
    [
        ("--exclude lm", "no tensor matches 'lm'"),
        ("--exclude q_proj", "try '*q_proj*'"),
        ("--include *mlp* --include *norm*", "'*norm*' selects no tensor"),
        (f"--target {CT} --include *mlp* --include *head*", "only by their exact names"),
        (f"--target {CT} --runtime vllm --include *q_proj*", f"vllm joins '{Q}' with"),
        (f"--target msmodelslim --exclude {K}", f"with '{K}' into one layer"),
        (f"--target {CT} --runtime vllm --exclude *up_proj", "choose all of them or none"),
    ],
)
def test_a_choice_that_cannot_be_what_was_meant(llama, tmp_path, options, words):
    assert_refused(llama, tmp_path, f"--to mxfp4 {options}", words)


def test_the_experts_of_a_layer_are_quantized_together(tmp_path):
    names = [f"layers.{n}.experts.{e}.w2.weight" for n in range(2) for e in range(2)]
    source = save_model(tmp_path / "model", dict.fromkeys(names, weights((4, 32))), {})
    assert_refused(source, tmp_path, f"--to mxfp4 --target {CT} --exclude *experts.0", "join")
    done = tc.checkpoint.convert(source, tmp_path / "new", "e4m3", target=CT, exclude="layers.0")
    assert sorted(done.converted) == names[2:]


def overwrite(folder, name, data):
    """Changes the first bytes of a stored tensor."""
    for path in folder.glob("*.safetensors"):
        content = bytearray(path.read_bytes())
        length = int.from_bytes(content[:8], "little")
        if fields := json.loads(content[8 : 8 + length]).get(name):
            start = 8 + length + fields["data_offsets"][0]
            content[start : start + len(data)] = data
            path.write_bytes(content)


@pytest.mark.parametrize(
    "fmt, target, suffix, values",
    [
        ("nvfp4", None, ".tensor_scale", np.float32([0, np.inf, -1, np.nan, 1e38])),
        ("nvfp4", CT, "_global_scale", np.float32([0, np.inf, -1, np.nan, 1e-45])),
        ("nvfp4", "modelopt", "_scale_2", np.float32([0, np.inf, -1, np.nan])),
        ("nvfp4", CT, "_scale", np.float32([-1, np.nan]).astype(E4M3)),
        ("mxfp4", CT, "_scale", np.uint8([255])),
        ("e4m3:tensor", None, ".scales", np.float32([0, np.inf, -1, np.nan])),
        ("e4m3:tile", CT, "_scale", np.float32([0, np.inf, -1, np.nan])),
        ("int8", "msmodelslim", "_scale", np.float32([np.inf, np.nan])),
    ],
)
def test_an_impossible_scale_is_refused(tmp_path, fmt, target, suffix, values):
    source = tmp_path / "model"
    if target == "modelopt":
        save_model(source, **layouts.modelopt()[0])
    else:
        plain = save_model(tmp_path / "plain", {"up.weight": weights((4, 32))}, {}, 1)
        tc.checkpoint.convert(plain, source, fmt, target=target)
    for value in values:
        overwrite(source, f"up.weight{suffix}", value.tobytes())
        assert_refused(source, tmp_path, "--to bf16", f"'up.weight{suffix}'")


def test_a_group_of_integers_may_have_a_negative_scale(tmp_path):
    plain = save_model(tmp_path / "plain", {"up.weight": np.float32([[7] * 8, [14] * 8])}, {}, 1)
    tc.checkpoint.convert(plain, source := tmp_path / "model", "int4:block_size=8", target=CT)
    overwrite(source, "up.weight_scale", np.float32(-1).tobytes())
    assert tc.checkpoint.load(source)["up.weight"].tolist() == [[-7] * 8, [14] * 8]


def test_the_elements_of_a_block_array_are_not_a_checkpoint(tmp_path):
    tc.save_blocks(
        source := tmp_path / "q.safetensors", tc.block_quantize(weights((4, 32)), "mxfp8")
    )
    with pytest.raises(tc.FileError, match=r"q\.scales\.safetensors"):
        tc.checkpoint.report(source, "hif8")
