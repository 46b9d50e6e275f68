"""Converted checkpoints against whole-array operations, NumPy and the official library."""

import hashlib
import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.checkpoints import MATRICES, files_of, metadata_of, model, save, stored, weights
from support.command import tilecast

import tilecast as tc

BLOCK_FORMATS = "mxfp8_e4m3 mxfp8_e5m2 mxfp6_e3m2 mxfp6_e2m3 mxfp4 mxfp4_e1m2 mxint8 nvfp4 hif4"

pytestmark = pytest.mark.usefixtures("small_slabs")


def assert_holds_blocks(path, name, blocks):
    held = stored(path)
    for part, values in blocks.parts.items():
        assert held[name if part == "elements" else f"{name}.{part}"][2] == values.tobytes(), part
    assert tc.checkpoint.load(path)[name].tobytes() == blocks.dequantize().tobytes()


@pytest.mark.parametrize("fmt", [*tc.FORMATS, "e4m3fnuz", "e4m3b11fnuz"], ids=str)
def test_every_type_is_stored_as_its_device_bytes_and_comes_back(fmt, source, out):
    done = tc.checkpoint.convert(source, out, fmt, min_ndim=2, scaling="none", saturate=False)
    before, after, loaded = stored(source), stored(out), tc.checkpoint.load(out)
    assert before.keys() == after.keys() == set(loaded)
    for name in MATRICES:
        expected = tc.convert(model()[name], fmt)
        assert after[name][2] == expected.tobytes()
        assert done.converted[name] == expected.flags
        for back in (loaded[name], tc.load(out, tensor=name)):
            assert back.format == expected.format
            assert np.array_equal(back.codes, expected.codes)
    assert sorted(done.copied) == ["mask", "norm.weight", "positions", "unused"]
    assert all(after[name] == before[name] for name in done.copied)
    assert done.bytes_after == sum(len(data) for *_, data in after.values())
    assert metadata_of(out)["format"] == "pt"


@pytest.mark.parametrize("fmt", BLOCK_FORMATS.split())
def test_block_formats_convert_back_exactly(fmt, source, out, tmp_path):
    tc.checkpoint.convert(source, out, fmt)
    tc.checkpoint.convert(out, back := tmp_path / "back.safetensors", "fp64")
    assert stored(back).keys() == model().keys()
    for name in MATRICES:
        blocks = tc.block_quantize(model()[name], fmt)
        assert_holds_blocks(out, name, blocks)
        assert stored(back)[name] == ("F64", blocks.shape, blocks.dequantize("fp64").tobytes())
    with pytest.raises(tc.FileError, match="checkpoint.load"):
        tc.load(out, tensor=MATRICES[0])


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.sampled_from([(1501,), (3, 801), (45, 33), (5, 7, 41), (3, 37, 19), (2, 1, 3, 255)]),
    axis=st.integers(0, 3),
    fmt=st.sampled_from(["mxfp4", "nvfp4", "hif4", "mxint8"]),
    size=st.sampled_from([3, 16, 33]),
    seed=st.none() | st.integers(0, 2**64 - 1),
)
def test_slabs_do_not_show_in_blocks(tmp_path, out, shape, axis, fmt, size, seed):
    w = weights(shape)
    options = {"axis": axis % len(shape), "block_size": None if fmt == "hif4" else size}
    options["rounding"] = None if seed is None else "stochastic"
    source = save(tmp_path / "w.safetensors", {"w": w})
    tc.checkpoint.convert(source, out, fmt, min_ndim=1, seed=seed, **options)
    if seed is not None:
        seed = (seed + int.from_bytes(hashlib.sha256(b"w").digest()[:8], "little")) % 2**64
    assert_holds_blocks(out, "w", tc.block_quantize(w, fmt, seed=seed, **options))


@pytest.mark.parametrize("shape", [(45, 33), (3, 801), (4, 30, 27)])
@pytest.mark.parametrize("scaling, axis", [("tensor", None), ("channel", 0), ("channel", 1)])
@pytest.mark.parametrize(
    "fmt, dtype, top",
    [
        ("e4m3", ml_dtypes.float8_e4m3fn, 448),
        ("e2m1", ml_dtypes.float4_e2m1fn, 6),
        ("s8", None, 127),
    ],
)
def test_scaling_agrees_with_numpy(tmp_path, out, shape, scaling, axis, fmt, dtype, top):
    w = weights(shape)
    w[1], w[:, 2] = 0, 0
    others = None if axis is None else tuple(set(range(w.ndim)) - {axis})
    peak = np.abs(w).max(others, keepdims=axis is not None)
    scales = np.where(peak == 0, np.float32(1), peak / np.float32(top))
    elements = (w / scales).clip(-top, top).astype(dtype) if dtype else np.rint(w / scales) + 0
    source = save(tmp_path / "w.safetensors", {"w": w})
    tc.checkpoint.convert(source, out, fmt, scaling=scaling, axis=axis)
    assert stored(out)["w.scales"] == ("F32", scales.shape, scales.tobytes())
    assert tc.checkpoint.load(out)["w"].tobytes() == (elements.astype("f4") * scales).tobytes()


def test_hif8_is_scaled_to_where_it_is_most_precise(tmp_path, out):
    source = save(
        tmp_path / "w.safetensors", {"w": np.float32([[30, -13]]), "b": np.float32([3, 60])}
    )
    tc.checkpoint.convert(source, out, "hif8:channel", min_ndim=1)
    assert stored(out)["w.scales"][1:] == ((1, 1), np.float32(2).tobytes())
    assert stored(out)["b.scales"][1:] == ((), np.float32(4).tobytes())
    assert tc.checkpoint.load(out)["w"].tolist() == [[30, -13]]
    tc.checkpoint.convert(source, out, "hif8:tensor", scale_to=240)
    assert stored(out)["w.scales"][2] == np.float32(0.125).tobytes()


def test_scales_are_never_subnormal(tmp_path, out):
    w = np.float32([[0, 448, -448], [2.0**-130, 0, -(2.0**-128)]])
    source = save(tmp_path / "w.safetensors", {"w": w})
    with np.errstate(all="raise"):
        tc.checkpoint.convert(source, out, "e4m3:channel")
    assert stored(out)["w.scales"][2] == np.float32([1, 2.0**-126]).tobytes()
    assert tc.checkpoint.load(out)["w"].tolist() == [[0, 448, -448], w[1].tolist()]


def test_load_tells_of_an_overflow(tmp_path):
    source = save(tmp_path / "w.safetensors", {"w": np.float32([1, 1e5])})
    assert tc.Flags.OF in tc.checkpoint.load(source, "fp16")["w"].flags


def test_a_stray_note_does_not_reach_another_shards_tensor(tmp_path, out):
    (folder := tmp_path / "model").mkdir()
    save(folder / "a.safetensors", {"w": weights((2, 2))}, {"tilecast:ids": "HiF8 2"})
    save(folder / "b.safetensors", {"ids": np.uint8([1, 2])})
    tc.checkpoint.convert(folder, out, "bf16")
    assert tc.checkpoint.load(out)["ids"].tolist() == [1, 2]


def test_formats_can_be_mixed_in_two_steps(source, out, tmp_path):
    tc.checkpoint.convert(source, first := tmp_path / "1.safetensors", "hif4", include="*.mlp.*")
    tc.checkpoint.convert(first, out, "hif8", exclude=["layers.*"])
    assert tc.load(out, tensor="embed.weight").format.name == "HiF8"
    assert_holds_blocks(out, MATRICES[2], tc.block_quantize(model()[MATRICES[2]], "hif4"))


def test_blocks_can_be_requantized_along_another_axis(source, out, tmp_path):
    tc.checkpoint.convert(
        source, first := tmp_path / "1.safetensors", "mxfp8", block_size=5, axis=0
    )
    tc.checkpoint.convert(first, out, "mxfp4")
    values = tc.checkpoint.load(first)["embed.weight"]
    assert_holds_blocks(out, "embed.weight", tc.block_quantize(values, "mxfp4"))


def test_a_defined_format_needs_no_definition_to_be_read(source, out):
    fmt = tc.define_format("E3M4", exponent_bits=3, fraction_bits=4, bias=5, specials="fn")
    tc.checkpoint.convert(source, out, fmt, saturate=True)
    back = tc.checkpoint.load(out)["embed.weight"]
    assert back.format == fmt
    assert back.tobytes() == tc.convert(model()["embed.weight"], fmt, saturate=True).tobytes()


def test_wide_floats_take_vectors_too_and_stay_aligned(source, out):
    assert "norm.weight" in tc.checkpoint.convert(source, out, "bf16").converted
    tc.checkpoint.convert(source, out, "hif4")
    data = out.read_bytes()
    length = int.from_bytes(data[:8], "little")
    for fields in json.loads(data[8 : 8 + length]).values():
        width = {"I64": 8, "F32": 4, "U16": 2}.get(fields.get("dtype"), 1)
        assert (8 + length + fields.get("data_offsets", [0])[0]) % width == 0


@pytest.mark.parametrize("fmt", ["mxfp4", "nvfp4", "hif4", "e4m3:channel", "mxfp6_e2m3"])
def test_torch_loads_the_file(source, out, fmt):
    pytest.importorskip("torch")
    from safetensors.torch import load_file

    tc.checkpoint.convert(source, out, fmt)
    assert load_file(out).keys() == stored(out).keys()


@pytest.mark.parametrize("fmt", ["bf16", "e2m1:none", "int8:token", "e4m3:channel"])
def test_a_scalar(tmp_path, out, fmt):
    source = save(tmp_path / "w.safetensors", {"w": np.array(1.5)})
    tc.checkpoint.convert(source, out, fmt, min_ndim=0)
    assert tc.checkpoint.load(out)["w"].tolist() == 1.5
    assert tc.checkpoint.report(source, fmt, min_ndim=0).results[0].overall.max_error < 1e-6


def test_load_gives_all_weights_one_type(source, out):
    tc.checkpoint.convert(source, out, "int8:tensor")
    loaded = tc.checkpoint.load(out, "fp16")
    formats = {name: loaded[name].format.name for name in loaded if name != "mask"}
    assert formats == dict.fromkeys(formats, "FP16") | {"positions": "S64"}
    assert loaded.get("absent") is None and "mask" in loaded
    with pytest.raises(tc.FileError, match="BOOL"):
        loaded["mask"]


def test_a_sharded_folder_keeps_its_shards_and_companions(folder, source, out, tmp_path):
    (folder / "pytorch_model.bin").write_bytes(b"stale weights")
    new = tmp_path / "new"
    result = tilecast("convert", folder, new, "--to", "hif4", "--json")
    assert (result.json["scaling"], result.json["options"]["block_size"]) == ("block", 64)
    assert files_of(new).keys() == files_of(folder).keys() - {"pytorch_model.bin"}
    index = json.loads((new / "model.safetensors.index.json").read_text())
    shards = {path.name: stored(path) for path in new.glob("*.safetensors")}
    assert index["weight_map"] == {name: home for home in shards for name in shards[home]}
    assert index["metadata"] == {"total_size": result.json["bytes_after"], "total_parameters": 2}

    tc.checkpoint.convert(source, out, "hif4")
    assert {name: x for shard in shards.values() for name, x in shard.items()} == stored(out)
    merged = tmp_path / "merged.safetensors"
    tc.checkpoint.convert(folder / "model.safetensors.index.json", merged, "hif4")
    assert stored(merged) == stored(out)
    tc.checkpoint.convert(new, merged, "fp32")
    assert stored(merged)["embed.weight"][2] == tc.checkpoint.load(out)["embed.weight"].tobytes()


def test_the_command_states_the_scaling_and_passes_its_options_on(source, out, tmp_path):
    result = tilecast(
        *("convert", source, out, "--to", "int4", "--scaling", "per-channel", "--axis", 1),
        *("--scale-to", 6, "--rounding", "stochastic", "--seed", 3, "--exclude", "embed*"),
    )
    assert "2 of 7 tensors in S4X2, scaling: per channel, STOCHASTIC" in result.out
    spelled = "s4:channel:axis=1:scale-to=6:rounding=stochastic:seed=3"
    tc.checkpoint.convert(source, same := tmp_path / "same.safetensors", spelled, include="lay*")
    assert out.read_bytes() == same.read_bytes()


def test_one_array_is_still_converted_alone(source, out, tmp_path):
    assert tilecast("convert", source, out, "--tensor", "positions", "--to", "fp16").status == 0
    assert tilecast("convert", out, last := tmp_path / "s8.safetensors", "--to", "s8").status == 0
    assert tc.load(last).tolist() == model()["positions"].tolist()


def test_progress_counts_up_to_all_weights(source, out):
    calls = []
    tc.checkpoint.convert(source, out, "nvfp4", progress=lambda *counts: calls.append(counts))
    total = sum(model()[name].size for name in MATRICES)
    assert calls == sorted(set(calls)) and len(calls) > 3 and calls[-1] == (total, total)
