"""Other tools' quantized models are read to the values that NumPy gives them, or refused."""

import contextlib
import copy
import json
import shutil
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from support import layouts
from support.checkpoints import save, weights
from support.command import tilecast
from support.layouts import BF16, E4M3, all_stored, config_of, save_model

import tilecast as tc

pytestmark = pytest.mark.usefixtures("small_slabs")

MODELS = {
    "ragged tiles": layouts.block_fp8,
    "oblong tiles": partial(layouts.block_fp8, (20, 90), (1, 32), BF16),
    "no tiles": layouts.fp8_without_tiles,
    "mixed": layouts.mixed_compressed_tensors,
    "modelopt": layouts.modelopt,
    "older modelopt": partial(layouts.modelopt, in_config=False),
    "gpt-oss": layouts.gpt_oss,
    "msmodelslim": layouts.msmodelslim,
}


@pytest.mark.parametrize("kind", MODELS)
def test_values_are_exact_and_become_an_ordinary_model(tmp_path, kind):
    arguments, values = MODELS[kind]()
    source, new = save_model(tmp_path / "model", **arguments), tmp_path / "new"
    loaded = tc.checkpoint.load(source, "fp64")
    for name, exact in values.items():
        assert np.array_equal(loaded[name].to_numpy(), exact), name

    done = tc.checkpoint.convert(source, new, "bf16")
    held = all_stored(new)
    for name, exact in values.items():
        assert held[name] == ("BF16", exact.shape, tc.convert(exact, "bf16").tobytes())
    assert held.keys() == loaded.keys() - set(done.dropped)
    assert not any(word in name for name in held for word in ("scale", "offset", "quant_bias"))
    assert "quantization_config" not in config_of(new) and not done.needs_tilecast
    assert not list(new.glob("*quant*"))
    assert tc.checkpoint.load(new).keys() == held.keys()  # so the index is right

    report = tc.checkpoint.report(source, "fp64", include=list(values))
    signal = sum((exact.astype("f8") ** 2).sum() for exact in values.values())
    assert report.results[0].overall.signal == pytest.approx(signal)


def test_wide_vectors_stay_and_the_configuration_names_the_new_type(tmp_path):
    source = save_model(tmp_path / "model", **layouts.block_fp8()[0], shards=4)
    tc.checkpoint.convert(source, new := tmp_path / "new", "fp16")
    dtypes = {name: dtype for name, (dtype, *_) in all_stored(new).items()}
    assert dtypes == {"up.weight": "F16", "norm.weight": "F16", "gate.bias": "F32"}
    assert config_of(new) == {"torch_dtype": "float16"}
    assert len(list(new.glob("*-of-00003.safetensors"))) == 3  # one held only scales


def test_a_published_fp8_model_becomes_an_ascend_one(tmp_path):
    arguments, values = layouts.block_fp8()
    source, new = save_model(tmp_path / "model", **arguments), tmp_path / "new"
    assert tilecast("convert", source, new, "--to", "mxfp8", "--target", "msmodelslim").status == 0
    blocks, held = tc.block_quantize(values["up.weight"], "mxfp8"), all_stored(new)
    assert held["up.weight"] == ("F8_E4M3", (150, 200), blocks.elements.tobytes())
    assert held["up.weight_scale"] == ("U8", (150, 7), blocks.scales.tobytes())
    assert config_of(new) == {"torch_dtype": "bfloat16"}


def test_a_quantized_tensor_that_is_not_chosen_keeps_its_values(tmp_path, out):
    arguments, values = layouts.msmodelslim()
    source = save_model(tmp_path / "model", **arguments)
    with pytest.warns(match="6 more tensors could not stay quantized as before, and became"):
        done = tc.checkpoint.convert(source, out, "hif4", include="a.*")
    assert sorted(done.restored) == sorted(values)[1:]
    kept = tc.checkpoint.load(out)["b.weight"]
    assert np.array_equal(kept.to_numpy().astype("f8"), values["b.weight"])


def assert_refused(source, tmp_path, words):
    with pytest.raises(tc.FileError, match=words):
        tc.checkpoint.load(source)
    out = tmp_path / "refused.safetensors"
    for command in (("report", source), ("convert", source, out, "--to", "bf16")):
        result = tilecast(*command)
        assert result.status == 2 and words in result.err
    assert not out.exists()


@pytest.mark.parametrize(
    "config, words",
    [
        ({"quantization_config": {"quant_method": "gptq"}}, "quantized with gptq"),
        ({"text_config": {"quantization_config": {"quant_method": "awq"}}}, "quantized with awq"),
        ({"quantization": {"bits": 4}}, "a scheme that its config.json does not name"),
        ({"quantization_config": {"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}}, "W4A8"),
        (
            {
                "quantization_config": {
                    "quant_method": "compressed-tensors",
                    "transform_config": [1],
                }
            },
            "rotate their inputs",
        ),
    ],
)
def test_an_unknown_scheme_is_refused_by_name(tmp_path, config, words):
    source = save_model(tmp_path / "model", {"up.weight": weights((4, 4))}, config, 1)
    assert_refused(source, tmp_path, words)


@pytest.mark.parametrize(
    "names, dtype, words",
    [
        (("up.weight", "up.weight_scale_inv"), E4M3, "block FP8"),
        (("up.qweight", "up.scales"), np.int32, "GPTQ or AWQ"),
        (("up.weight", "up.weight.absmax"), np.uint8, "bitsandbytes"),
        (("up.weight_packed", "up.weight_scale"), np.uint8, "compressed-tensors"),
        (("up_blocks", "up_scales"), np.uint8, "gpt-oss"),
        (("up.weight", "up.scale_weight"), ml_dtypes.float8_e5m2, "an unknown scheme"),
    ],
)
def test_scales_without_a_configuration_give_a_model_away(tmp_path, names, dtype, words):
    tensors = dict(zip(names, [np.ones((4, 4), dtype), weights((4, 1))], strict=True))
    assert_refused(save(tmp_path / "in.safetensors", tensors), tmp_path, words)


def test_a_shard_without_its_scales_is_refused(tmp_path):
    source = save_model(tmp_path / "model", **layouts.block_fp8()[0])
    assert_refused(source / "model-00001-of-00002.safetensors", tmp_path, "name the model's folder")


@pytest.mark.parametrize(
    "kind, change, words",
    [
        ("ragged tiles", {"up.weight_scale_inv": weights((1, 2))}, "needs 2x2 for 150x200"),
        ("ragged tiles", {"up.weight_scale_inv": None}, "has no scales"),
        ("ragged tiles", {"up.weight": weights((150, 200))}, "holds F32"),
        ("modelopt", {"up.pre_quant_scale": weights(48)}, "pre_quant_scale"),
        ("gpt-oss", {"mlp.experts.down_proj_scales": None}, "has no scales"),
        ("msmodelslim", {"f.weight_scale_second": weights((30, 3))}, "weight_scale_second"),
        ("msmodelslim", {"o.heads_rotation": weights((4, 4))}, "rotate"),
    ],
)
def test_a_known_layout_with_something_amiss_is_refused(tmp_path, kind, change, words):
    arguments = MODELS[kind]()[0]
    arguments["tensors"] = {
        x: y for x, y in (arguments["tensors"] | change).items() if y is not None
    }
    assert_refused(save_model(tmp_path / "model", **arguments), tmp_path, words)


def test_an_offset_that_is_no_whole_number_is_refused(tmp_path):
    arguments = layouts.msmodelslim()[0]
    arguments["tensors"]["c.weight_offset"] += 0.5
    with pytest.raises(tc.FileError, match="zero points must be"):
        tc.checkpoint.load(save_model(tmp_path / "model", **arguments))["c.weight"]


def variations(value):
    """The JSON value with each of its members in turn replaced by something odd."""
    yield from (None, True, -1, 10**30, "re:(", [], [[]], [0, 0], {}, {"a": 1})
    for key in value if isinstance(value, dict) else ():
        for member in variations(value[key]):
            yield copy.copy(value) | {key: member}


@pytest.mark.parametrize("kind", ["fp8", "modelopt", "compressed-tensors", "msmodelslim"])
def test_any_settings_give_the_right_values_or_a_refusal(tmp_path, kind):
    source, name = tmp_path / "model", "config"
    if kind in ("fp8", "modelopt"):
        save_model(
            source, **(layouts.modelopt() if kind == "modelopt" else MODELS["oblong tiles"]())[0]
        )
    else:
        plain = save_model(tmp_path / "plain", {"up.weight": weights((4, 32))}, {}, 1)
        tc.checkpoint.convert(plain, source, "int8", target=kind)
        name = "quant_model_description" if kind == "msmodelslim" else name
    expected = tc.checkpoint.load(source)["up.weight"].tobytes()
    for settings in variations(config_of(source, name)):
        (source / f"{name}.json").write_text(json.dumps(settings))
        with contextlib.suppress(tc.FileError):
            assert tc.checkpoint.load(source)["up.weight"].tobytes() == expected, settings


def test_a_configuration_with_a_byte_order_mark_reads_like_a_clean_one(tmp_path):
    arguments, values = MODELS["oblong tiles"]()
    source = save_model(tmp_path / "model", **arguments)
    text = json.dumps(arguments["config"], indent=1).replace("\n", "\r\n")
    (source / "config.json").write_bytes(text.encode("utf-8-sig"))
    assert tc.checkpoint.load(source, "fp64")["up.weight"].tolist() == values["up.weight"].tolist()


def test_a_float_file_need_not_belong_to_the_quantized_model_beside_it(tmp_path, source):
    folder = save_model(tmp_path / "model", {"w": weights(2)}, {"quantization": {"bits": 4}}, 1)
    assert "norm.weight" in tc.checkpoint.load(shutil.copy(source, folder))


def test_attention_masks_are_no_weights(tmp_path, out):
    mask = np.tril(np.ones((1, 1, 16, 16), np.float32))
    tensors = {"h.0.attn.bias": mask, "causal_mask": mask[0, 0], "h.0.fc.weight": weights((8, 32))}
    source = save(tmp_path / "in.safetensors", tensors)
    assert list(tc.checkpoint.report(source, "mxfp4").shapes) == ["h.0.fc.weight"]
    assert list(tc.checkpoint.convert(source, out, "mxfp4").converted) == ["h.0.fc.weight"]
    assert list(tc.checkpoint.report(source, "hif8", include="causal_mask").shapes) == [
        "causal_mask"
    ]
