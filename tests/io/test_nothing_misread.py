"""What a file says about itself, and what lies beside it, is never ignored or lost."""

import itertools
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file
from support.command import tilecast

import tilecast as tc

RNG = np.random.default_rng(0)
X = RNG.standard_normal((128, 256), np.float32)
CODES = RNG.integers(-100, 100, (4, 32), np.int8)
ONES = np.ones(4, np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def refusal(line):
    """The message of a command that must fail, and change no file."""
    before, outcome = contents(), tilecast(*line.split())
    assert (outcome.status, contents()) == (2, before)
    return outcome.err


def codes_of(blocks):
    return {name: part.codes.tolist() for name, part in blocks.parts.items()}


@pytest.mark.parametrize("name", ["x.npy", "x.safetensors"])
@pytest.mark.parametrize("fmt", ["fp32", "e2m1"])
def test_a_shape_may_merge_or_split_a_headers_axes_but_not_contradict_them(name, fmt):
    x = tc.convert(X[:8, :128].reshape(2, 4, 128), fmt)
    tc.save(name, x)
    for shape in [(2, 4, 128), (8, 128), (-1, 128), (1024,), (2, 4, 4, 32)]:
        assert np.array_equal(tc.load(name, fmt, shape=shape).codes, x.codes.reshape(shape))
    for shape in [(4, 2, 128), (128, 8), (-1, 64), (2, 128, 4), (4, 2, 4, 32)]:
        with pytest.raises(tc.FileError, match="records the shape 2x4x128"):
            tc.load(name, fmt, shape=shape)
    line = f"convert {name} y.npy --from {fmt} --to fp16 --shape 16x64"
    assert "records the shape" in refusal(line)


def test_a_layout_does_not_excuse_another_shape():
    tc.save("x.npy", X[:32, :64], layout="nz")
    with pytest.raises(tc.FileError, match="records the shape 8x2x16x8"):
        tc.load("x.npy", shape=(64, 32), layout="nz")
    np.save("x.npy", np.load("x.npy").reshape(32, 64))
    assert np.array_equal(tc.load("x.npy", shape=(32, 64), layout="nz"), X[:32, :64])


@pytest.mark.parametrize("suffix", ["npy", "safetensors", "csv"])
@pytest.mark.parametrize("fmt", ["mxfp8", "nvfp4", "hif4"])
@pytest.mark.parametrize("shape", [(128, 64), (32, 128), (2, 64, 64)], ids=str)
def test_blocks_are_not_read_along_another_axis(suffix, fmt, shape):
    name, axis = f"q.{suffix}", len(shape) - 2
    blocks = tc.block_quantize(X.ravel()[: np.prod(shape)].reshape(shape), fmt, axis=axis)
    tc.save_blocks(name, blocks)
    assert codes_of(tc.load_blocks(name, fmt, shape, axis=axis)) == codes_of(blocks)
    with pytest.raises(tc.FileError, match=f"would fit axis={axis}"):
        tc.load_blocks(name, fmt, shape)


def test_scales_may_be_a_vector():
    blocks = tc.block_quantize(X[:32, :64], "mxfp8")
    for suffix in ("npy", "hex"):
        tc.save(f"q.{suffix}", blocks.elements.reshape(-1))
        tc.save(f"q.scales.{suffix}", blocks.scales.reshape(-1))
        assert codes_of(tc.load_blocks(f"q.{suffix}", "mxfp8", (32, 64))) == codes_of(blocks)


@pytest.mark.parametrize("suffix", ["bin", "npy", "safetensors", "txt"])
@pytest.mark.parametrize("shape", [(4, 96), (4, 128), (70,), (96, 4), (64, 2), (2, 70, 3)], ids=str)
def test_the_scales_of_dynamic_mx_quant(suffix, shape):
    x, axis = X.ravel()[: np.prod(shape)].reshape(shape), int(np.argmax(shape))
    y, scales = tc.ascend.dynamic_mx_quant(x, dst_type="e4m3", axis=axis)
    expected = codes_of(tc.block_quantize(x, "mxfp8", axis=axis))
    assert codes_of(tc.BlockArray(y, scales, "mxfp8", axis=axis)) == expected
    tc.save(name := f"q.{suffix}", y)
    tc.save(f"q.scales.{suffix}", scales)
    if axis == len(shape) - 1 or suffix in ("npy", "safetensors"):
        assert codes_of(tc.load_blocks(name, "mxfp8", shape, axis=axis)) == expected
    else:
        line = f"convert {name} y.npy --from mxfp8 --to fp32 --axis {axis} --scale-layout zz"
        line += f" --scale-fractal 2x1 --shape {'x'.join(map(str, shape))}"
        assert tilecast(*line.split()).status == 0
        assert np.array_equal(np.load("y.npy"), tc.block_quantize(x, "mxfp8", axis=axis))


def test_padded_scales_are_told_from_those_of_shorter_blocks():
    y, scales = tc.ascend.dynamic_mx_quant(X[:4, :96], dst_type="e4m3")
    tc.save("q.npy", y)
    np.save("q.scales.npy", scales.codes.reshape(4, 4))
    assert np.array_equal(tc.load_blocks("q.npy", "mxfp8"), tc.block_quantize(X[:4, :96], "mxfp8"))
    shorter = tc.block_quantize(X[:4, :96], "mxfp8", block_size=24)
    tc.save_blocks("q.npy", shorter)
    with pytest.raises(tc.FileError, match="not a padding of zeros"):
        tc.load_blocks("q.npy", "mxfp8")
    with pytest.raises(tc.ArgumentError, match=r"need \(4, 3\)"):
        tc.BlockArray(shorter.elements, shorter.scales.reshape(4, 2, 2), "mxfp8")


@pytest.mark.parametrize("suffix", ["bin", "npy", "safetensors", "txt"])
def test_elements_are_not_taken_for_values(suffix):
    blocks = tc.block_quantize(X[:4, :64] / 100, "mxfp8")
    tc.save_blocks(name := f"q_e4m3.{suffix}", blocks)
    with pytest.raises(tc.FileError, match=f"scales are in q_e4m3.scales.{suffix}.*mxfp8_e4m3"):
        tc.load(name)
    for rest in ("--to fp32", "--to e4m3", "--from e4m3 --to fp32", "--from e4m3 --to mxfp4"):
        assert "whose scales are in" in refusal(f"convert {name} y.npy {rest}")
    assert "whose scales" in refusal(f"quantize {name} y.npy --from e4m3 --to s8 --multiplier 1")
    assert tc.load(name, "e4m3").tobytes() == blocks.elements.tobytes()
    assert tilecast("convert", name, "y.bin", "--from", "e4m3", "--to", "e4m3").status == 0
    assert Path("y.bin").read_bytes() == blocks.elements.tobytes()


def test_the_scales_of_one_tensor_do_not_concern_another():
    codes = np.arange(32, dtype=np.int8).reshape(1, 32)
    save_file({"blocks": codes, "plain": codes}, "q.safetensors")
    save_file({"blocks": np.full((1, 1), 127, np.uint8)}, "q.scales.safetensors")
    assert tc.load("q.safetensors", tensor="plain").tobytes() == codes.tobytes()
    with pytest.raises(tc.FileError, match="whose scales are in"):
        tc.load("q.safetensors", tensor="blocks")


def test_the_name_of_the_elements_does_not_give_the_type_of_their_scales():
    tc.save_blocks("q_e4m3_shape_4x64.bin", tc.block_quantize(X[:4, :64], "mxfp8"))
    with pytest.raises(tc.FileError, match="does not record its type"):
        tc.load("q_e4m3_shape_4x64.scales.bin")
    assert tc.load("q_e4m3_shape_4x64.scales.bin", "e8m0").shape == (8,)


@pytest.mark.parametrize("where", ["same file", "other shard", "index"])
@pytest.mark.parametrize(
    ("weight", "dtype", "scale"),
    [
        ("up.weight", ml_dtypes.float8_e4m3fn, "up.weight_scale_inv"),
        ("up.weight", np.int8, "up.SCB"),
        ("up.weight", np.uint8, "up.weight.absmax"),
        ("up.weight_packed", np.int32, "up.weight_scale"),
        ("up.qweight", np.int32, "up.scales"),
        ("experts.up_blocks", np.uint8, "experts.up_scales"),
    ],
)
def test_one_quantized_weight_of_a_checkpoint(where, weight, dtype, scale):
    stored = tc.asarray(CODES.astype(dtype))
    tensors = {weight: CODES.astype(dtype), "up.bias": ONES, "plain.weight": CODES}
    if where == "other shard":
        save_file({scale: ONES}, "2.safetensors")
    elif where == "index":
        shards = dict.fromkeys(tensors, "1.safetensors") | {scale: "2.safetensors"}
        Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    else:
        tensors[scale] = ONES
    save_file(tensors, "1.safetensors")
    with pytest.raises(tc.FileError, match=f"without its scales, '{scale}'"):
        tc.load("1.safetensors", tensor=weight)
    assert scale in refusal(f"convert 1.safetensors y.npy --tensor {weight} --to fp32")
    assert tc.load("1.safetensors", dtype, tensor=weight).tobytes() == stored.tobytes()
    assert np.array_equal(tc.load("1.safetensors", tensor="plain.weight"), CODES)
    assert np.array_equal(tc.load("1.safetensors", tensor="up.bias"), ONES)


def test_the_scales_of_another_model_in_the_folder_do_not_count():
    save_file({"up.weight": CODES}, "plain.safetensors")
    save_file({"up.weight": CODES, "up.weight_scale": ONES}, "scaled.safetensors")
    Path("broken.safetensors").write_bytes(b"{")
    assert np.array_equal(tc.load("plain.safetensors"), CODES)


@pytest.mark.parametrize("value", [0.0, -0.0, -1.0, np.inf, np.nan])
def test_a_tensor_scale_must_be_positive_and_finite(value):
    blocks = tc.block_quantize(X[:4, :64], "nvfp4")
    with pytest.raises(tc.ArgumentError, match="positive and finite"):
        tc.BlockArray(blocks.elements, blocks.scales, "nvfp4", tensor_scale=value)
    with pytest.raises(tc.ArgumentError, match="tensor_scale must be"):
        tc.block_quantize(X, "nvfp4", tensor_scale=value)
    tc.save_blocks("q.npy", blocks)
    np.save("q.tensor_scale.npy", np.float32(value))
    np.save("x.npy", X)
    with pytest.raises(tc.Error, match="q.tensor_scale.npy: .*positive and finite"):
        tc.load_blocks("q.npy", "nvfp4")
    assert "positive and finite" in refusal("convert q.npy y.npy --from nvfp4 --to fp32")
    assert "must be" in refusal(f"convert x.npy y.npy --to nvfp4 --tensor-scale={value}")


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_named_tensor_joins_the_others(order):
    old = {"mask": np.ones(3, bool), "a": ONES, "count": np.int64([7])}
    new = [("a", CODES[0, :5]), ("b", np.float16([1, 2, 3])), ("c", np.float64([4]))]
    save_file(old, "m.safetensors", {"format": "pt"})
    for name, values in (new[index] for index in order):
        tc.save("m.safetensors", values, tensor=name)
    loaded, expected = load_file("m.safetensors"), old | dict(new)
    assert loaded.keys() == expected.keys()
    data = Path("m.safetensors").read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    for name, values in expected.items():
        assert (loaded[name].dtype, loaded[name].tolist()) == (values.dtype, values.tolist())
        assert header[name]["data_offsets"][0] % values.itemsize == 0
    assert safetensors.safe_open("m.safetensors", "numpy").metadata() == {"format": "pt"}


def test_the_command_adds_and_replaces_tensors():
    np.save("x.npy", ONES)
    for name, fmt in [("a", "hif8"), ("b", "s4"), ("a", "u8")]:
        line = f"convert x.npy m.safetensors --to {fmt} --out-tensor {name}"
        assert tilecast(*line.split()).status == 0
    for name, fmt in [("a", "U8"), ("b", "S4X2")]:
        array = tc.load("m.safetensors", tensor=name)
        assert (array.format.name, array.tolist()) == (fmt, [1] * 4)
    assert "2 tensors, which would be lost" in refusal("convert x.npy m.safetensors --to fp16")
    line = "convert m.safetensors m.safetensors --tensor a --out-tensor c --to fp16"
    assert "also an input" in refusal(line)


def test_block_arrays_share_files_by_name():
    arrays = {name: tc.block_quantize(X[:4, :64] * n, "nvfp4") for n, name in enumerate("ab", 1)}
    for name, blocks in arrays.items():
        tc.save_blocks("q.safetensors", blocks, tensor=name)
    for name, blocks in arrays.items():
        assert codes_of(tc.load_blocks("q.safetensors", "nvfp4", tensor=name)) == codes_of(blocks)


def test_a_tensor_of_a_converted_checkpoint_is_not_replaced():
    tc.save("m.safetensors", X, tensor="up.weight")
    tc.checkpoint.convert("m.safetensors", "q.safetensors", "mxfp8")
    before = contents()
    with pytest.raises(tc.FileError, match="belongs to a converted checkpoint"):
        tc.save("q.safetensors", X, tensor="up.weight")
    assert contents() == before
    tc.save("q.safetensors", ONES, tensor="up.bias")
    model = tc.checkpoint.load("q.safetensors")
    assert np.array_equal(model["up.weight"], tc.block_quantize(X, "mxfp8"))
    assert np.array_equal(model["up.bias"], ONES)


@pytest.mark.parametrize(
    "line",
    [
        "convert x.npy link.npy --to fp16",
        "convert x.npy ./x.npy --to mxfp4",
        "convert x.npy y.npy --to mxfp4 --scale-file x.npy",
        "quantize x.npy k.npy --to s8 --multiplier-file k.npy",
        "div x.npy k.npy k.npy",
    ],
)
def test_no_command_writes_over_an_input(line):
    np.save("x.npy", X[:2, :4])
    np.save("k.npy", ONES)
    Path("link.npy").symlink_to("x.npy")
    assert "also an input" in refusal(line)


def test_a_c_header_is_text():
    Path("x.h").write_text("static const float x[] = {1.5f, -2};\n")
    assert tc.load("x.h", "fp32").tolist() == [1.5, -2]


@pytest.mark.parametrize("rest", ["--to s8", "--to u8 --zero-point 128", "--to s8 --device 950"])
def test_quantize_needs_a_multiplier(rest):
    np.save("x.npy", np.float32([[0.01, -0.05, np.inf, 0.02]]))
    assert "--multiplier 2540 takes to 127" in refusal(f"quantize x.npy q.npy {rest}")


def test_dequantize_takes_the_scales_that_it_is_given():
    np.save("q.npy", CODES)
    np.save("q.scales.npy", ONES / 2)
    assert "whose scales are in" in refusal("dequantize q.npy y.npy --from s8")
    line = "dequantize q.npy y.npy --multiplier-file q.scales.npy --axis 0"
    assert tilecast(*line.split()).status == 0
    assert np.array_equal(np.load("y.npy"), CODES / 2)


def test_a_converted_tensor_keeps_its_name_and_replaces_the_output():
    for name in "ab":
        tc.save(f"{name}.safetensors", ONES, tensor=name)
        assert (
            tilecast("convert", f"{name}.safetensors", "y.safetensors", "--to", "fp16").status == 0
        )
        assert list(load_file("y.safetensors")) == [name]


@pytest.mark.parametrize(
    "command",
    [
        "convert x.npy golden.bin --to e4m3",
        "convert x.npy golden.bin --to mxfp8 --scale-file other.bin",
        "convert w.npy golden.bin --from mxfp8 --to e4m3",
        "quantize x.npy golden.bin --to s8 --multiplier 3",
        "generate . --from fp32 --to e4m3",
    ],
)
def test_a_command_does_not_leave_old_scales_beside_new_elements(command):
    np.save("x.npy", 4 * X)
    for name in ("golden.bin", "w.npy"):
        tc.save_blocks(name, tc.block_quantize(X, "mxfp8"))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = tilecast(*command.split())
    assert outcome.status == 2 and "golden.scales.bin" in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    Path("golden.scales.bin").unlink()
    assert tilecast(*command.split()).status == 0


def test_the_parts_of_a_block_array_can_be_written_one_by_one_and_again():
    for values in (X, 4 * X):
        blocks = tc.block_quantize(values, "mxfp8")
        tc.save("a.scales.bin", blocks.scales)
        tc.save("a.bin", blocks.elements)
        for part, fmt in (("", "e4m3"), (".scales", "e8m0")):
            copy = f"convert a{part}.bin b{part}.bin --from {fmt} --to {fmt}"
            assert tilecast(*copy.split()).status == 0
        assert tc.golden.verify("b.bin", blocks)


def test_multipliers_beside_the_output_are_not_stale_scales():
    np.save("x.npy", X[:4])
    np.save("q.scales.npy", 8 * ONES)
    command = "quantize x.npy q.npy --to s8 --multiplier-file q.scales.npy --axis 0"
    for _ in range(2):
        assert tilecast(*command.split()).status == 0
    assert np.array_equal(np.load("q.npy"), np.rint(8 * X[:4]))


@pytest.mark.parametrize(
    ("stored", "asked", "size"), [("nvfp4", "mxfp4", 16), ("hif4", "mxfp4_e1m2", 64)]
)
def test_no_part_of_a_block_array_is_left_unread(stored, asked, size):
    for name, values in (("output.bin", 4 * X), ("golden.bin", X)):
        tc.save_blocks(name, tc.block_quantize(values, stored))
    options = {"format": asked, "shape": X.shape, "block_size": size}
    with pytest.raises(tc.FileError, match=f"is a part of {stored}"):
        tc.load_blocks("golden.bin", **options)
    with pytest.raises(tc.FileError, match=f"is a part of {stored}"):
        tc.golden.verify("output.bin", "golden.bin", **options)
    blocks = tc.block_quantize(X, asked)  # its own block size shows that those parts are stale
    tc.save_blocks("golden.bin", blocks)
    assert tc.golden.verify(tc.load_blocks("golden.bin", asked, X.shape), blocks)


def test_a_case_does_not_keep_the_enclosure_of_an_earlier_one():
    command = "generate . --op matmul --from fp16 --shape 4x16x4"
    assert tilecast(*command.split()).status == 0
    assert tilecast(*f"{command} --input input_a.bin --input input_b.bin".split()).status == 0
    before = Path("golden.bin").read_bytes()
    outcome = tilecast(*command.split(), "--seed", "1")
    assert outcome.status == 2 and "golden.lower.bin" in outcome.err
    assert Path("golden.bin").read_bytes() == before
