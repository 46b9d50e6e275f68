"""`verify` and `explain` on two checkpoints."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from support import layouts
from support.checkpoints import model, save, weights
from support.command import tilecast
from support.layouts import BF16, E4M3, save_model

import tilecast as tc

CT, ASCEND = "compressed-tensors", "msmodelslim"


@pytest.fixture
def small(tmp_path):
    names = ("q_proj", "k_proj", "o_proj")
    tensors = {f"{x}.weight": weights((24, 128), BF16, seed) for seed, x in enumerate(names)}
    return save_model(tmp_path / "small", tensors | {"norm.weight": weights(9, BF16)}, {})


def test_the_same_values_match_across_layouts(small, tmp_path, small_slabs):
    for target in ("tilecast", CT, ASCEND):
        tc.checkpoint.convert(small, tmp_path / target, "mxfp4", target=target)
    tc.checkpoint.convert(tmp_path / CT, tmp_path / "plain.safetensors", "bf16")
    for other in (CT, ASCEND, "plain.safetensors"):
        result = tilecast("verify", tmp_path / "tilecast", tmp_path / other)
        assert result.status == 0 and "all 9,225 values of 4 tensors" in result.out


@pytest.mark.parametrize("build", [layouts.block_fp8, layouts.gpt_oss])
def test_a_quantized_model_is_rounded_to_the_type_of_a_plain_one(tmp_path, out, small_slabs, build):
    source = save_model(tmp_path / "model", **build()[0])
    tc.checkpoint.convert(source, out, "bf16")
    assert tc.checkpoint.verify(out, source)
    assert bool(tc.checkpoint.verify(out, source, format="fp32")) == (build is layouts.gpt_oss)


def test_each_difference_is_counted_and_placed(source, out, small_slabs):
    tensors, name = model(), "layers.10.mlp.weight"
    tensors[name][[11, 16], [3, 74]] += np.float32([0.5, 0.25])
    tensors["mask"], tensors["extra"] = ~tensors["mask"], weights(2)
    tensors["positions"] = tensors["positions"].T.copy()
    del tensors["norm.weight"]
    result = tilecast("verify", save(out, tensors), source, "--json")
    assert result.status == 1 and not result.json["matches"]
    assert result.json["unpaired"] == {
        "extra": f"only in {out}",
        "norm.weight": f"only in {source}",
        "positions": "has the shapes 3x2 and 2x3",
    }
    wrong = {x["name"]: x for x in result.json["tensors"] if x["mismatches"]}
    assert {key: (x["mismatches"], x["first"]) for key, x in wrong.items()} == {
        name: (2, [11, 3]),
        "mask": (3, [0]),
    }
    signal = (model()[name].astype("f8") ** 2).sum()
    assert wrong[name]["snr_db"] == pytest.approx(10 * np.log10(signal / 0.3125))
    assert (
        "2 of 1,275 values differ in FP32, the first at [11, 3]"
        in tilecast("verify", out, source).out
    )
    assert tilecast("verify", out, source, "--include", "lay*", "--atol", 0.51).status == 0


@pytest.mark.parametrize(
    "got, wanted, bounds, matches",
    [
        (-0.0, 0.0, {}, True),
        (-np.nan, np.nan, {}, True),
        (1e-45, -1e-45, {"max_ulp": 1}, False),
        (1e-45, -1e-45, {"max_ulp": 2}, True),
        (1.001, 1, {"format": "bf16"}, True),
        (1.5, 1, {"rtol": 0.25, "atol": 0.25}, True),
        (1.5, 1, {"rtol": 0.4}, False),
        (1.5, 1, {"rtol": 1, "max_ulp": 9}, False),
        (np.inf, np.inf, {"rtol": 1}, True),
        (3.4028235e38, np.inf, {"max_ulp": 2**63}, False),
        (1, np.inf, {"rtol": 1}, False),
        (np.nan, 0, {"atol": 1e300}, False),
    ],
)
def test_bounds(tmp_path, out, got, wanted, bounds, matches):
    reference = save(tmp_path / "in.safetensors", {"w": np.float32([wanted])})
    comparison = tc.checkpoint.verify(save(out, {"w": np.float32([got])}), reference, **bounds)
    assert bool(comparison) == matches


def test_two_plain_types_are_compared_exactly(source, out):
    tc.checkpoint.convert(source, out, "bf16")
    tensors = tc.checkpoint.verify(out, source).tensors
    assert not tensors["embed.weight"].mismatches and tensors["norm.weight"].mismatches == 9


def fp8_model(folder, **extra):
    arguments, _ = layouts.block_fp8()
    return save_model(folder, **arguments | {"tensors": arguments["tensors"] | extra})


def test_the_scales_of_activations_are_compared(tmp_path):
    name = "up.input_scale"
    one, same, other = (
        fp8_model(tmp_path / str(number), **{name: np.float32([scale])})
        for number, scale in enumerate((1, 1, 500))
    )
    assert tc.checkpoint.verify(same, one)
    assert tc.checkpoint.verify(other, one, format="bf16").tensors[name].mismatches == 1
    without = fp8_model(tmp_path / "without")
    assert tc.checkpoint.verify(without, one).unpaired == {name: f"only in {one}"}
    assert tc.checkpoint.verify(without, one, exclude="*.input_scale")


def test_an_input_scale_that_cancels_in_the_weights_is_compared(tmp_path):
    def static_model(scale):
        parts = {
            "up.weight": np.arange(32, dtype="i1").reshape(4, 8),
            "up.deq_scale": np.full(4, scale / 8, "f4"),
            "up.input_scale": np.float32([scale]),
        }
        labels = dict.fromkeys(parts, "W8A8")
        return save_model(tmp_path / str(scale), parts, {}, quant_model_description=labels)

    tensors = tc.checkpoint.verify(static_model(1), static_model(512)).tensors
    assert {name: x.mismatches for name, x in tensors.items()} == {
        "up.weight": 0,
        "up.input_scale": 1,
    }


@pytest.mark.parametrize(
    "name",
    [
        "mtp.safetensors",
        "2_Dense/model.safetensors",
        "consolidated.safetensors",
        "tokenizer.bin",
        "original/pytorch_model.bin",
        "generation_config.json",
    ],
)
def test_every_file_of_two_folders_is_compared(small, tmp_path, name):
    shards = [x.name for x in small.glob("*.safetensors")]
    if len(shards) == 1:
        names = tc.checkpoint.load(small)
        index = {"weight_map": dict.fromkeys(names, shards[0])}
        (small / "model.safetensors.index.json").write_text(json.dumps(index))
    other = shutil.copytree(small, tmp_path / "other")

    def put(folder, value):
        (path := folder / name).parent.mkdir(exist_ok=True)
        if name.endswith(".safetensors"):
            save(path, {"extra": np.float32([value])})
        else:
            path.write_text(json.dumps({"value": value}))

    put(small, 1)
    assert [tilecast("verify", *x).status for x in ((small, other), (other, small))] == [1, 1]
    put(other, 2)
    assert tilecast("verify", other, small).status == 1
    put(other, 1)
    assert tilecast("verify", other, small).status == 0


def test_settings_are_compared_and_documents_are_named(small, tmp_path):
    other = shutil.copytree(small, tmp_path / "other")
    (small / "config.json").write_text('{"rope": {"theta": 1e4}, "transformers_version": "4"}')
    (other / "config.json").write_text('{"dtype": "float16", "rope": {"theta": 10000}}')
    (other / "README.md").write_text("Mine.")
    comparison = tc.checkpoint.verify(other, small)
    assert comparison and "Not compared: README.md" in str(comparison)
    (other / "config.json").write_text('{"rope": {"theta": 500000}}')
    comparison = tc.checkpoint.verify(other, small)
    assert not comparison and comparison.files == {"config.json": "differs in rope.theta"}
    assert tilecast("verify", other, small, "--exclude", "config.json").status == 0


@pytest.mark.parametrize("target, bits", [(CT, 16), (ASCEND, 8)])
def test_one_layout_must_quantize_activations_alike(small, tmp_path, target, bits):
    for count in (4, bits):
        folder = tmp_path / str(count)
        tc.checkpoint.convert(small, folder, "mxfp4", target=target, activation_bits=count)
    result = tilecast("verify", tmp_path / "4", folder)
    assert result.status == 1 and "quantizes activations" in result.out


def test_a_tensor_of_zeros_meets_no_bound(tmp_path, out, small_slabs):
    tensors = {"w": weights((24, 128)), "b": np.zeros(4, "f4")}
    reference = save(tmp_path / "in.safetensors", tensors)
    zeros = save(out, tensors | {"w": np.zeros((24, 128), "f4")})
    result = tilecast("verify", zeros, reference, "--atol", 100)
    assert result.status == 1 and "w: holds only zeros" in result.out
    result = tilecast("verify", zeros, reference, "--atol", 100, "--allow-zeros")
    assert result.status == 0 and "zeros would meet this bound in 1 tensor" in result.out
    same = save(tmp_path / "same.safetensors", tensors)
    assert "zeros" not in str(tc.checkpoint.verify(same, reference, rtol=0.5))


@pytest.mark.parametrize("dtype, matches", [("i4", True), ("u8", False), ("f8", False)])
def test_64_bit_integers_are_never_rounded(tmp_path, out, dtype, matches):
    value = 7 if matches else 2**53
    reference = save(tmp_path / "in.safetensors", {"n": np.array([value], dtype)})
    checkpoint = save(out, {"n": np.int64([value + (not matches)])})
    assert bool(tc.checkpoint.verify(checkpoint, reference)) == matches


def test_empty_tensors_are_not_a_match(tmp_path, out):
    paths = (save(x, {"w": np.ones(0, "f4")}) for x in (out, tmp_path / "in.safetensors"))
    with pytest.raises(tc.ArgumentError, match="no value to compare"):
        tc.checkpoint.verify(*paths)


@pytest.mark.parametrize(
    "command, words",
    [
        ("verify A A", "the same files"),
        ("verify A B --shape 4x4", "--shape goes with one array"),
        ("verify A B --format int8", "float type"),
        ("verify A B --atol -1", "atol must be"),
        ("verify A B --exclude *", "all are excluded"),
        ("verify x.bin y.bin --include *", "--include goes with"),
        ("explain A B --to hif8", "--to goes with one array"),
        ("explain A B --include norm*", "no quantization to explain"),
    ],
)
def test_bad_usage(small, out, command, words):
    tc.checkpoint.convert(small, out, "mxfp4")
    result = tilecast(*({"A": small, "B": out}.get(word, word) for word in command.split()))
    assert result.status == 2 and words in result.err


@pytest.mark.parametrize(
    "fmt, target",
    [
        ("mxfp4:scale_rule=even:rounding=rna", ASCEND),
        ("mxfp8_e4m3:scale_rule=ceil:rounding=rtz", CT),
        ("nvfp4:scale_rule=ceil", CT),
        ("S4X2:group:zero_point=true:preset=torchao:block_size=32", CT),
        ("S8:channel:scale_format=bf16", ASCEND),
        ("E4M3:tile:scale_to=240:block_size=16", None),
        ("hif4:scale_rule=pto", None),
        ("HiF8:tensor:rounding=stochastic:seed=3", None),
        ("E5M2:rounding=rto", None),
    ],
)
def test_explain_names_the_recipe(small, tmp_path, fmt, target):
    tc.checkpoint.convert(small, tmp_path / "new", fmt, target=target)
    result = tilecast("explain", small, tmp_path / "new", "--json")
    [finding] = result.json["findings"]
    assert (result.status, finding["recipe"], len(finding["tensors"])) == (0, fmt, 3)
    assert finding["shares_tensor_scales"] == fmt.startswith("nvfp4")


def test_explain_tells_two_recipes_apart_and_names_the_tools(small, tmp_path, out):
    first = tmp_path / "first.safetensors"
    tc.checkpoint.convert(small, first, "mxfp4:preset=msmodelslim", include="o_*")
    tc.checkpoint.convert(first, out, "mxfp4", exclude="o_*")
    explanation = tc.checkpoint.explain(small, out)
    assert explanation and [x.tensors for x in explanation.findings] == [
        ("k_proj.weight", "q_proj.weight"),
        ("o_proj.weight",),
    ]
    assert "gives all 3,072 weights: scale rule even, rounding rna" in str(explanation)
    assert "mxfp4:preset=msmodelslim" in explanation.findings[1].alternatives


@pytest.mark.parametrize(
    "noise, words",
    [
        (None, "With the stored scales, RNE of the FP32 quotient gives every element"),
        ("rounding", "Each is the other neighbour"),
        ("weights", "the weights were changed"),
    ],
)
def test_explain_on_a_calibrated_model(tmp_path, small_slabs, noise, words):
    rng, w = np.random.default_rng(0), weights((40, 64))
    scales = rng.uniform(1e-3, 2e-3, (40, 1)).astype("f4")
    shift = {None: 0, "rounding": 0.45, "weights": 3}[noise] * rng.uniform(-1, 1, w.shape)
    elements = np.rint(w / scales + shift).clip(-128, 127).astype("i1")
    parts = {"up.weight": elements, "up.weight_scale": scales, "up.weight_offset": 0 * scales}
    labels = dict.fromkeys(parts, "W8A8_DYNAMIC")
    tensors = parts | {"norm.weight": weights(4, seed=1)}
    quantized = save_model(tmp_path / "model", tensors, {}, quant_model_description=labels)
    original = save(tmp_path / "in.safetensors", {"up.weight": w, "norm.weight": weights(4)})
    result = tilecast("explain", original, quantized)
    assert result.status == 1 and "comes nearest" in result.out and words in result.out
    assert "'norm.weight': stored as in the original, with other values" in result.out


def explained_with(small, tmp_path, fmt, suffix, change, only=""):
    """Explains a model in which `change` was done to the stored tensors with this suffix."""
    tc.checkpoint.convert(small, tmp_path / "new", fmt, target=CT)
    for path in (tmp_path / "new").glob("*.safetensors"):
        data = bytearray(path.read_bytes())
        header = 8 + int.from_bytes(data[:8], "little")
        for name, fields in json.loads(data[8:header]).items():
            if name.endswith(suffix) and name.startswith(only):
                start, stop = (header + x for x in fields["data_offsets"])
                dtype = {"F32": np.float32, "BF16": BF16, "U8": np.uint8}[fields["dtype"]]
                values = change(np.frombuffer(data[start:stop], dtype))
                data[start:stop] = values.astype(dtype).tobytes()
        path.write_bytes(data)
    return tc.checkpoint.explain(small, tmp_path / "new")


@pytest.mark.parametrize(
    "fmt, suffix, part",
    [
        ("nvfp4", "global_scale", "tensor scale"),
        ("nvfp4:scale_rule=ceil", "global_scale", "tensor scale"),
        ("E4M3:channel", "weight_scale", "scales"),
    ],
)
def test_explain_on_scales_that_are_stored_as_reciprocals(small, tmp_path, fmt, suffix, part):
    explanation = explained_with(small, tmp_path, fmt, suffix, np.reciprocal)
    (finding,) = explanation.findings
    assert not explanation and finding.inverted == part and finding.gives_elements
    assert finding.recipe.startswith(fmt) and f"the reciprocal of the {part}" in str(finding)
    assert "weights were" not in str(finding)


def test_explain_on_one_tensor_scale_that_is_off_by_a_factor(small, tmp_path):
    explanation = explained_with(small, tmp_path, "nvfp4", "global_scale", lambda x: x / 6, "o_")
    right, wrong = explanation.findings
    assert not right.mismatches and wrong.tensors == ("o_proj.weight",) and not wrong.inverted
    assert wrong.factors == pytest.approx((6, 6), 0.02) and "calibration" not in str(wrong)


def test_explain_blames_no_scale_rule_for_exponents_that_are_stored_one_too_high(small, tmp_path):
    (finding,) = explained_with(small, tmp_path, "mxfp4", "weight_scale", lambda x: x + 1).findings
    assert finding.factors == pytest.approx((2, 2), 0.05) and finding.limits is None


def test_explain_finds_a_reciprocal_beside_elements_that_no_recipe_gives(tmp_path):
    rng, w = np.random.default_rng(0), weights((40, 64))
    scales = (abs(w).max(1, keepdims=True) / rng.uniform(90, 120, (40, 1))).astype("f4")
    parts = {"up.weight": np.rint(w / scales).astype("i1"), "up.weight_scale": 1 / scales}
    parts["up.weight_offset"] = 0 * scales
    labels = dict.fromkeys(parts, "W8A8_DYNAMIC")
    quantized = save_model(tmp_path / "model", parts, {}, quant_model_description=labels)
    original = save(tmp_path / "in.safetensors", {"up.weight": w})
    report = str(tc.checkpoint.explain(original, quantized))
    assert "the reciprocal of the scales" in report
    assert "With that undone, RNE of the FP32 quotient gives every element" in report


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_explain_finds_where_an_mx_exponent_steps_up(tmp_path, small_slabs, is_corrupt):
    w = weights((96, 256))
    blocks = w.reshape(96, -1, 32)
    powers = np.floor(np.log2(abs(blocks).max(-1) / 320)) + 1
    powers[:5, 0] += is_corrupt
    elements = (blocks / 2 ** powers[..., None]).astype(E4M3).reshape(w.shape)
    parts = {"up.weight": elements, "up.weight_scale": np.uint8(powers + 127)}
    labels = dict.fromkeys(parts, "W8A8_MXFP8")
    quantized = save_model(tmp_path / "model", parts, {}, quant_model_description=labels)
    result = tilecast("explain", save(tmp_path / "in.safetensors", {"up.weight": w}), quantized)
    assert ("scaled maximum reaches 320 (" in result.out) != is_corrupt, result.out + result.err
    assert ("steps up" in result.out) != is_corrupt


def test_explain_on_scales_that_no_recipe_makes(tmp_path):
    w = weights((4, 8))
    scales = np.array([[2.0**-9]], ml_dtypes.float8_e8m0fnu)
    tensors = {"up.weight": (w * 2**9).astype(E4M3), "up.weight_scale_inv": scales}
    config = layouts.block_fp8()[0]["config"]
    original = save(tmp_path / "in.safetensors", {"up.weight": w})
    explanation = tc.checkpoint.explain(original, save_model(tmp_path / "model", tensors, config))
    assert not explanation and explanation.findings[0].rerounding.mismatches == 0
