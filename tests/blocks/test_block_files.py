"""Block arrays in files, through the library and through `tilecast convert`."""

import numpy as np
import pytest
from support.command import tilecast

import tilecast as tc

X = np.random.default_rng(0).standard_normal((6, 70), np.float32)
FROM_X = ("--from", "fp32", "--shape", "6x70")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.tofile("x.bin")
    return tmp_path


def run(*arguments):
    outcome = tilecast("convert", *arguments, "--json")
    assert outcome.status == 0, outcome.err
    return outcome.json


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def files_of(blocks):
    return {
        "w.bin" if name == "elements" else f"w.{name}.bin": part.tobytes()
        for name, part in blocks.parts.items()
    }


@pytest.mark.parametrize("suffix", ["bin", "npy", "csv", "safetensors"])
@pytest.mark.parametrize("format", ["mxfp6_e2m3", "nvfp4", "hif4"])
def test_save_and_load(format, suffix):
    blocks = tc.block_quantize(X, format, axis=0)
    assert tc.save_blocks(f"w.{suffix}", blocks)["scales"].name == f"w.scales.{suffix}"
    loaded = tc.load_blocks(f"w.{suffix}", format, X.shape if suffix == "bin" else None, axis=0)
    assert files_of(loaded) == files_of(blocks)


def test_save_does_not_store_a_block_array_as_its_values():
    with pytest.raises(tc.Error, match="save_blocks"):
        tc.save("w.bin", tc.block_quantize(X, "mxfp4"))


@pytest.mark.parametrize("format", [fmt.name for fmt in tc.BLOCK_FORMATS])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_command_in_both_directions_over_many_slabs(format, axis, folder, monkeypatch):
    monkeypatch.setattr("tilecast.io.blocks._SLAB_ELEMENTS", 64)
    size = 64 if format == "hif4" else 5
    where = ("--axis", axis, "--block-size", size)
    blocks = tc.block_quantize(X, format, axis=axis, block_size=size, rounding="stochastic", seed=3)
    facts = run("x.bin", "w.bin", *FROM_X, "--to", format, *where, "--rounding", "sr", "--seed", 3)
    assert contents(folder) == {"x.bin": X.tobytes(), **files_of(blocks)}
    assert facts["files"] == list(files_of(blocks))
    assert facts["flags"] == str(blocks.flags)
    run("w.bin", "y.bin", "--from", format, "--to", "bf16", "--shape", "6x70", *where)
    assert contents(folder)["y.bin"] == blocks.dequantize("bf16").tobytes()


def test_a_valid_region_and_device_layouts():
    region = ("--valid", "5x40", "--scale-layout", "zz", "--scale-fractal", "16x2")
    run("x.bin", "w.bin", *FROM_X, "--to", "mxfp8", *region, "--out-layout", "nz")
    blocks = tc.block_quantize(X[:5, :40], "mxfp8")
    scales = tc.load("w.scales.bin", "e8m0", shape=(6, 3), layout="zz", fractal=(16, 2))
    assert np.array_equal(scales.codes, np.pad(blocks.scales.codes, [(0, 1), (0, 1)]))
    run(
        "w.bin",
        "y.npy",
        "--from",
        "mxfp8",
        "--to",
        "fp32",
        "--shape",
        "6x70",
        "--layout",
        "nz",
        *region,
    )
    assert np.array_equal(np.load("y.npy"), np.pad(np.asarray(blocks), [(0, 1), (0, 30)]))


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "hif4"])
def test_an_empty_valid_region(format):
    run("x.bin", "w.bin", *FROM_X, "--to", format, "--valid", "0x40")
    assert not np.asarray(tc.load_blocks("w.bin", format, X.shape)).any()
    run("w.bin", "y.npy", "--from", format, "--to", "fp32", "--shape", "6x70", "--valid", "0x40")
    assert np.array_equal(np.load("y.npy"), np.zeros(X.shape))


def test_a_shape_in_the_name_serves_the_elements_alone():
    run("x.bin", "w_shape_6x70.bin", *FROM_X, "--to", "nvfp4", "--tensor-scale", "0.1")
    run("w_shape_6x70.bin", "y.npy", "--from", "nvfp4", "--to", "fp32")
    assert np.array_equal(np.load("y.npy"), tc.block_quantize(X, "nvfp4", tensor_scale=0.1))


def test_decimals_are_rounded_once(folder):
    (folder / "x.txt").write_text("4 2.50000000000000000000001 2.5\n")
    run("x.txt", "w.bin", "--to", "mxfp4")
    assert tc.load_blocks("w.bin", "mxfp4", 3).dequantize().tolist() == [4, 3, 2]


def test_stochastic_elements_across_pieces(folder, monkeypatch):
    monkeypatch.setattr("tilecast.io.streaming._LONGEST_PIECE", 64)
    expected = tc.convert(X, "e4m3", rounding="stochastic", seed=9).tobytes()
    np.savetxt("x.txt", X, "%.60g")
    for source in (("x.bin", "--from", "fp32"), ("x.txt",)):
        run(*source, "y.bin", "--to", "e4m3", "--rounding", "stochastic", "--seed", 9)
        assert contents(folder)["y.bin"] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("w.bin y.bin --from mxfp4 --to fp32 --shape 4x105", "scales of mxfp4 for the shape 4x105"),
        ("w.bin y.bin --from nvfp4 --to fp32 --shape 6x70 --block-size 32", "w.tensor_scale.bin"),
        ("w.bin w.scales.bin --from mxfp4 --to fp32 --shape 6x70", "also an input"),
        ("w.scales.bin w.bin --from u8 --to mxfp4", "also an input"),
        ("w.bin y.bin --from mxfp4 --to hif4", "both block formats"),
        ("w.bin y.bin --from mxfp4 --to s8 --shape 6x70", "a float type"),
        ("w.bin y.bin --from mxfp4 --to fp32 --scale-rule ceil", "apply to writing"),
        ("x.bin w.bin --from fp32 --to mxfp4 --scale-rule up", "scale rule '"),
        ("x.bin w.bin --from fp32 --to mxfp4 --axis 1", "axis must be"),
        ("x.bin w.bin --from fp32 --to mxfp4 --tensor-scale 1", "only nvfp4"),
        ("x.bin w.bin --from fp32 --to nvfp4 --tensor-scale -1", "tensor_scale must be"),
        ("x.bin w.bin --from fp32 --to mxfp4 --profile ascend", "no --profile"),
        ("x.bin w.bin --from e3m2 --to mxfp4", "invalid E3M2 encoding"),
        ("x.bin w.bin --from fp32 --to mxfp4 --shape 6x70 --out-shape 420", "region 6x70"),
        ("x.bin w.bin --from fp32 --to mxfp4 --shape 6x70 --out-shape 6x32", "region 6x70"),
        ("x.bin . --from fp32 --to mxfp4", "names a folder"),
        ("x.bin y.bin --from fp32 --to e4m3 --axis 0", "--axis goes with a block format"),
        ("x.bin y.bin --from fp32 --to e4m3 --rounding stochastic", "needs a seed"),
    ],
)
def test_bad_usage_changes_no_file(arguments, message, folder):
    tc.save_blocks("w.bin", tc.block_quantize(X, "mxfp4"))
    before = contents(folder)
    outcome = tilecast("convert", *arguments.split())
    assert outcome.status == 2
    assert message in outcome.err
    assert contents(folder) == before
