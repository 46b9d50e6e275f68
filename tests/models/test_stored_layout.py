"""Our own layout, built byte by byte from its description. Never change these bytes."""

import contextlib
import json
import struct

import pytest
from support.checkpoints import metadata_of, save, stored

import tilecast as tc

TENSORS = {
    "hif8": ("U8", [1, 2], bytes([0x08, 0x88])),
    "fp8": ("F8_E4M3", [1, 2], bytes([0x7E, 0xB8])),
    "fp8.scales": ("F32", [], struct.pack("<f", 0.25)),
    "int4": ("U8", [3], bytes([0x17, 0x9F, 0x02])),
    "int4.scales": ("F32", [2, 1], struct.pack("<2f", 2, 0.5)),
    "mx": ("F4", [1, 4], bytes([0x27, 0x1E])),
    "mx.scales": ("F8_E8M0", [1, 2], bytes([127, 125])),
    "nv": ("F4", [1, 2], bytes([0xA7])),
    "nv.scales": ("F8_E4M3", [1, 1], bytes([0x7E])),
    "nv.tensor_scale": ("F32", [], struct.pack("<f", 0.5)),
    "hif4": ("U8", [1, 4], bytes([0x17, 0x00, 0x0A, 0x00])),
    "hif4.scales": ("U8", [1, 1], bytes([0xC0])),
    "hif4.micro8": ("U8", [1, 1], bytes([1])),
    "hif4.micro4": ("U16", [1, 1], bytes([1, 0])),
    "own": ("U8", [1, 2], bytes([0x38, 0xC0])),
}
NOTES = {
    "tilecast:hif8": "HiF8 1x2",
    "tilecast:int4": "S4X2 2x3",
    "tilecast:hif4": "HiF4X2 1x8",
    "tilecast:hif4.scales": "E6M2 1x1",
    "tilecast:own": "E3M4 1x2",
}
E3M4 = {"exponent_bits": 3, "fraction_bits": 4, "bias": 3, "specials": "ieee"}
RECORDS = {
    "hif8": {"format": "HiF8", "shape": [1, 2], "scaling": "none"},
    "fp8": {"format": "E4M3", "shape": [1, 2], "scaling": "tensor"},
    "int4": {"format": "S4X2", "shape": [2, 3], "scaling": "channel", "axis": 0},
    "mx": {"format": "mxfp4", "shape": [1, 4], "scaling": "block", "axis": 1, "block_size": 2},
    "nv": {"format": "nvfp4", "shape": [1, 2], "scaling": "block", "axis": 1, "block_size": 16},
    "hif4": {"format": "hif4", "shape": [1, 8], "scaling": "block", "axis": 1, "block_size": 64},
    "own": {"format": "E3M4", "definition": E3M4, "shape": [1, 2], "scaling": "none"},
}
VALUES = {
    "hif8": [[1, -1]],
    "fp8": [[112, -0.25]],
    "int4": [[14, 2, -2], [-3.5, 1, 0]],
    "mx": [[6, 1, -1, 0.125]],
    "nv": [[1344, -224]],
    "hif4": [[7, 1, 0, 0, -1, 0, 0, 0]],
    "own": [[1.5, -2]],
}


def build(path, description, tensors=TENSORS):
    text = description if isinstance(description, str) else json.dumps(description)
    header, data = {"__metadata__": {"tilecast": text, **NOTES}}, b""
    for name, (dtype, shape, content) in tensors.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += content
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def test_version_1_is_read(out):
    records = {name: record | {"a later key": 1} for name, record in RECORDS.items()}
    loaded = tc.checkpoint.load(build(out, {"version": 1, "tensors": records}))
    assert {name: array.tolist() for name, array in loaded.items()} == VALUES


@pytest.mark.parametrize(
    "name, fmt",
    [
        ("hif8", "hif8"),
        ("fp8", "e4m3:tensor"),
        ("int4", "int4:channel"),
        ("mx", "mxfp4:block_size=2"),
        ("nv", "nvfp4"),
        ("hif4", "hif4"),
        ("own", tc.define_format("E3M4", **E3M4)),
    ],
)
def test_version_1_is_written(tmp_path, out, name, fmt):
    source = save(tmp_path / "in.safetensors", {name: tc.convert(VALUES[name], "fp32").to_numpy()})
    tc.checkpoint.convert(source, out, fmt)
    assert stored(out) == {
        part: (dtype, tuple(shape), data)
        for part, (dtype, shape, data) in TENSORS.items()
        if part.partition(".")[0] == name
    }
    metadata = metadata_of(out)
    description = json.loads(metadata.pop("tilecast"))
    assert description["tensors"][name].pop("made_with")["rounding"] in ("rne", "rna")
    assert description == {"version": 1, "tensors": {name: RECORDS[name]}}
    assert metadata == {key: x for key, x in NOTES.items() if key.startswith(f"tilecast:{name}")}


@pytest.mark.parametrize(
    "fmt, weights, record, parts",
    [
        (
            "uint4:group:block_size=2:zero_point:scale_format=bf16",
            [[-2, 28, 0, 7.5]],
            {"format": "U4X2", "scaling": "group", "axis": 1, "block_size": 2}
            | {"scale_format": "BF16", "zero_point": True},
            {
                "w": ("U8", (1, 2), bytes([0xF0, 0xF0])),
                "w.scales": ("BF16", (1, 2), struct.pack("<2H", 0x4000, 0x3F00)),
                "w.zero_points": ("U8", (1, 1), bytes([0x01])),
            },
        ),
        (
            "e4m3:tile:block_size=2",
            [[448, 1, -224], [2, 0, 1]],
            {"format": "E4M3", "scaling": "tile", "block_size": 2},
            {
                "w": ("F8_E4M3", (2, 3), bytes([0x7E, 0x38, 0xFE, 0x40, 0x00, 0x40])),
                "w.scales": ("F32", (1, 2), struct.pack("<2f", 1, 0.5)),
            },
        ),
    ],
)
def test_version_2_is_written_and_read(tmp_path, out, fmt, weights, record, parts):
    values = tc.convert(weights, "fp32").to_numpy()
    tc.checkpoint.convert(save(tmp_path / "in.safetensors", {"w": values}), out, fmt)
    description = json.loads(metadata_of(out)["tilecast"])
    del description["tensors"]["w"]["made_with"]
    assert description == {"version": 2, "tensors": {"w": record | {"shape": list(values.shape)}}}
    assert stored(out) == parts
    assert tc.checkpoint.load(out)["w"].tolist() == weights


def test_nvfp4_rounds_the_product_of_its_scales_to_fp32(out):
    scales = {
        "nv.scales": ("F8_E4M3", [1, 1], bytes([0x39])),  # 1 + 1/8
        "nv.tensor_scale": ("F32", [], struct.pack("<f", 1 + 2**-23)),
    }
    build(out, {"version": 1, "tensors": RECORDS}, TENSORS | scales)
    product = 1.125 + 2**-23
    assert tc.checkpoint.load(out, "fp64")["nv"].tolist() == [[6 * product, -product]]


# The names that files hold, by the dtype of their elements.
NAMES = {
    "F64": "FP64",
    "F32": "FP32 TF32 HF32",
    "F16": "FP16",
    "BF16": "BF16",
    "F8_E4M3": "E4M3 mxfp8_e4m3",
    "F8_E5M2": "E5M2 mxfp8_e5m2",
    "F8_E4M3FNUZ": "E4M3FNUZ",
    "F8_E5M2FNUZ": "E5M2FNUZ",
    "F8_E8M0": "E8M0",
    "F4": "E2M1X2 mxfp4 nvfp4",
    "I8": "S8 mxint8",
    "U8": "U8 HiF8 E3M2 E2M3 E6M2 E4M3B11FNUZ E1M2X2 HiF4X2 S4X2 U4X2 mxfp6_e3m2 mxfp6_e2m3 "
    "mxfp4_e1m2 hif4",
    **{f"I{bits}": f"S{bits}" for bits in (16, 32, 64)},
    **{f"U{bits}": f"U{bits}" for bits in (16, 32, 64)},
}


@pytest.mark.parametrize("dtype", NAMES)
def test_the_stored_names_and_dtypes(tmp_path, out, dtype):
    source = save(tmp_path / "in.safetensors", {"w": tc.convert([[1, 1]], "fp32").to_numpy()})
    for name in NAMES[dtype].split():
        tc.checkpoint.convert(source, out, name, scaling=None if name.islower() else "none")
        record = json.loads(metadata_of(out)["tilecast"])["tensors"]["w"]
        assert (record["format"], stored(out)["w"][0]) == (name, dtype)


def test_a_newer_version_is_refused(out):
    with pytest.raises(tc.FileError, match="version 3 .* up to version 2; upgrade"):
        tc.checkpoint.load(build(out, {"version": 3, "of another form": []}))


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', '{"version": 0, "tensors": {}}'])
def test_a_description_that_is_not_one_is_refused(out, text):
    with pytest.raises(tc.FileError, match="must be JSON with"):
        tc.checkpoint.load(build(out, text))


@pytest.mark.parametrize(
    "name, change, problem",
    [
        ("mx", {"block_size": 4}, "'mx.scales' holds 1x2 E8M0"),
        ("mx", {"block_size": None}, "block_size"),
        ("mx", {"axis": 2}, "axis"),
        ("mx", {"format": "mxfp4_e1m2"}, "which is not 1x4 E1M2X2"),
        ("mx", {"shape": [4, 1]}, "which is not 4x1"),
        ("mx", {"scaling": "row"}, "needs a format, a shape and a scaling"),
        ("fp8", {"format": "E9M9"}, "unknown type"),
        ("hif8", {"scaling": "tensor"}, "'hif8.scales' is missing"),
        ("own", {"definition": {"bias": 1}}, "a definition needs"),
        ("gone", RECORDS["fp8"], "'gone' is missing"),
        ("fp8.scales", {"format": "FP32", "shape": [], "scaling": "none"}, "both as a tensor"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(out, name, change, problem):
    records = RECORDS | {name: RECORDS.get(name, {}) | change}
    with pytest.raises(tc.FileError, match=problem):
        tc.checkpoint.load(build(out, {"version": 1, "tensors": records}))


@pytest.mark.parametrize("name", ["int4", "mx", "own"])
def test_any_value_in_a_description_is_read_or_refused(out, name):
    odd = [None, True, -1, 0, 3, 1.5, 10**30, "", "block", "hif4", "\ud800", [], [[]], {}]
    odd += [[0, 10**30], [-1, -2], [1] * 70, [True, 2], ["1", "2"], dict.fromkeys(E3M4)]
    records = [RECORDS[name] | {key: x} for key in [*RECORDS[name], "definition"] for x in odd]
    for record in records + odd:
        build(out, {"version": 1, "tensors": RECORDS | {name: record}})
        with contextlib.suppress(tc.FileError):
            assert tc.checkpoint.load(out)[name].shape == tuple(RECORDS[name]["shape"])


def test_scales_that_are_kept_keep_their_description(tmp_path, out):
    source = build(tmp_path / "in.safetensors", {"version": 1, "tensors": RECORDS})
    tc.checkpoint.convert(source, out, "bf16", include="nv")
    assert {name: array.tolist() for name, array in tc.checkpoint.load(out).items()} == VALUES
    assert "nv.scales" not in stored(out)
