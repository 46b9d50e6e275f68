"""`generate --op matmul`, judged by NumPy and by a matrix unit of the tests' own."""

import pickle

import numpy as np
import pytest
from support.command import tilecast
from support.units import unit_product

import tilecast as tc

SOURCES = ["fp16", "bf16", "fp32", "e4m3,e5m2", "hif8", "e1m2x2", "mxfp8", "mxfp4,mxfp4_e1m2"]
SOURCES += ["mxfp6_e2m3", "mxint8", "nvfp4", "hif4", "fp16,mxfp4"]


def generate(source, format=None, **options):
    return tc.golden.generate(source, format, operation="matmul", **options)


def values(x):
    wide = x.dequantize("fp64") if isinstance(x, tc.BlockArray) else tc.convert(x, "fp64")
    return wide.to_numpy()


@pytest.mark.parametrize("start", [None, "matrix", "bias"])
@pytest.mark.parametrize("source", SOURCES)
def test_no_order_rounds(source, start):
    case = generate(source, shape=(20, 100, 24), start=start, seed=len(source))
    a, b, *c = map(values, case.inputs)
    c = np.broadcast_to(c[0] if c else 0.0, (20, 24)).astype(np.float32)
    assert np.array_equal(values(case.golden), a @ b + c) and case.blind_spots == ()
    # The worst order for a unit of 13 bits: all that is positive comes first.
    signs = np.abs(a), np.abs(b), np.abs(c)
    for block in (1, 32):
        got = unit_product(*signs, block=block, fraction_bits=13, sum_bits=13, least_exponent=-99)
        assert np.array_equal(got, signs[0] @ signs[1] + signs[2])


@pytest.mark.parametrize("k", [1, 7, 128, 2000])
def test_an_fp16_result_is_exact_in_an_fp16_accumulator(k):
    case = generate("fp16", "fp16", shape=(3, k, 4), start="matrix")
    a, b, c = map(values, case.inputs)
    assert (np.abs(a) @ np.abs(b) + np.abs(c)).max() < 2048 and not (a % 1).any()
    assert np.array_equal(values(case.golden), a @ b + c)


@pytest.mark.parametrize("result", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("source", ["fp16", "e4m3", "mxfp4"])
def test_every_element_and_scale_counts(source, result):
    case = generate(source, result, shape=(12, 64, 16))
    a, b = map(values, case.inputs)

    def shows(sums, changes):
        before, after = (tc.convert(x, result).codes for x in (sums, sums + changes))
        return (before != after).any(-1).all()

    bare = [values(getattr(x, "elements", x)) for x in case.inputs]
    for x, y, own in ((a, b, bare[0]), (b.T, a.T, bare[1].T)):
        sums = (x @ y)[:, None]
        neighbours = own[:, abs(np.arange(64) - 1)], own[abs(np.arange(len(x)) - 1)]
        for element in (0, 2 * own, *neighbours):  # each by itself, in its own row
            wrong = element * (x / own)
            assert shows(sums, (wrong - x)[:, :, None] * y)
        blocks = np.stack([x[:, k : k + 32] @ y[k : k + 32] for k in (0, 32)], 1)
        assert shows(sums, blocks) and shows(sums, -blocks / 2)
        assert len(np.unique(x, axis=0)) == len(x) and len(np.unique(x.T, axis=0)) == 64


def test_no_scale_is_one_or_equals_a_neighbour():
    for operand in generate("mxfp8", shape=(16, 256, 16)).inputs:
        codes = operand.scales.codes.astype(int)
        assert (
            (codes != 127).all() and np.diff(codes, axis=0).all() and np.diff(codes, axis=1).all()
        )


def test_a_narrow_shape_says_what_it_hides():
    assert "swaps of equal rows or columns" in generate("fp16", shape=(1, 128, 1)).blind_spots


def test_more_bits_give_more_values_and_a_long_sum_says_what_it_needs():
    assert np.abs(values(generate("fp16", kept_bits=23).input)).max() == 256
    assert "with 14 fraction bits" in generate("fp16", shape=(1, 20000, 1))._reference


def test_the_files_of_a_padded_mx_case_in_the_devices_layouts(tmp_path):
    options = [
        "--op",
        "matmul",
        "--from",
        "mxfp8",
        "--shape",
        "32x128x16",
        "--valid",
        "20x100x9",
        "--b-layout",
        "dn",
    ]
    options += ["--scale-layout", "zz", "--scale-fractal", "16x2", "--b-scale-layout", "nn"]
    outcome = tilecast("generate", tmp_path, *options, "--start", "bias")
    assert outcome.status == 0, outcome.err

    def read(name, dtype=np.uint8):
        return np.fromfile(tmp_path / f"{name}.bin", dtype)

    def operand(name, lines):
        line, group = np.arange(lines)[:, None], np.arange(128) // 32
        at = (line // 16 * 2 + group // 2) * 32 + line % 16 * 2 + group % 2
        elements = values(tc.from_codes(read(name), "e4m3")).reshape(lines, 128)
        return elements * 2.0 ** (read(f"{name}.scales")[at].astype(int) - 127)

    expected = operand("input_a", 32) @ operand("input_b", 16).T
    expected[:20] += read("input_c", np.float32)
    assert np.array_equal(read("golden", np.float32).reshape(32, 16), expected)
    assert expected[:20, :9].any(1).all()
    files = (tmp_path / f"{name}.bin" for name in ("input_a", "input_b", "input_c", "golden"))
    assert tilecast("explain", *files, *options).status == 0


def test_your_own_operands_get_an_enclosure_that_verify_checks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    normal = np.random.default_rng(0).standard_normal
    a, b = normal((9, 40)).astype("f2"), normal((40, 5)).astype("f2")
    np.save("a.npy", a), np.save("b.npy", b)
    command = [
        "generate",
        "case",
        "--op",
        "matmul",
        "--input",
        "a.npy",
        "--input",
        "b.npy",
        "--accumulation",
    ]
    assert tilecast(*command, "block=5,fraction_bits=24").status == 0
    golden = np.fromfile("case/golden.bin", "f4")
    assert np.array_equal(golden, unit_product(a, b, block=5, fraction_bits=24).ravel())
    for bits, status in ((23, 0), (13, 1)):
        unit_product(a, b, block=8, fraction_bits=bits).tofile("out.bin")
        checked = tilecast(
            "verify", "out.bin", "case/golden.bin", "--format", "fp32", "--enclosure"
        )
        assert checked.status == status
    assert tilecast(*command, "exact", "--kept-bits", 13).status == 0
    assert (
        tilecast("verify", "out.bin", "case/golden.bin", "--format", "fp32", "--enclosure").status
        == 0
    )
    assert "keeps 13" in tilecast(*command, "block=4,fraction_bits=13", "--kept-bits", 20).err


def test_a_batched_case_can_be_pickled_and_saved(tmp_path):
    case = pickle.loads(pickle.dumps(generate(("bf16", "fp16"), shape="2x3x8x4", device="a2")))
    assert [path.name for path in case.save(tmp_path)] == [
        "input_a.bin",
        "input_b.bin",
        "golden.bin",
    ]
    a, b = map(values, case.inputs)
    assert np.array_equal(np.fromfile(tmp_path / "golden.bin", "f4").reshape(2, 3, 4), a @ b)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--op matmul", "type of the operands"),
        ("--op matmul --from s8", "takes floats"),
        ("--op matmul --from fp16 --to s32", "must be a float"),
        ("--op matmul --from fp16,fp16,fp16", "one type of operands or two"),
        ("--op matmul --from fp16 --shape 4x4", "MxKxN"),
        ("--op matmul --from fp16 --shape 4x0x4", "MxKxN"),
        ("--op matmul --from fp16 --valid 9x9x9 --shape 4x4x4", "does not lie within"),
        ("--op matmul --from fp16 --multiplier 2", "not an option of matmul"),
        ("--op matmul --from fp16 --scale-layout zz", "block format"),
        ("--op matmul --from fp16 --start row", "matrix"),
        ("--op matmul --from fp16 --kept-bits 4", "it needs 7"),
        ("--op matmul --from fp16 --quirk c-last", "no quirk 'c-last'"),
        ("--op matmul --from fp16 --quirk k-tail=128", "takes 1, 2, ..., 127"),
        ("--op matmul --from fp16 --quirk via-fp16 --quirk via-bf16", "exclude each other"),
        ("--op matmul --from fp16 --rounding stochastic", "no STOCHASTIC"),
        ("--op matmul --from fp32 --accumulation h100", "not FP32"),
        ("--op matmul --from nvfp4 --probe", "a probe takes"),
        ("--op matmul --from fp16 --to e4m3 --probe", "probe's result"),
        ("--op matmul --from fp16 --input x.bin", "two inputs"),
        ("--op matmul --from fp16 --input x.bin --input x.bin", "--shape MxKxN"),
        ("--op matmul --from mxfp8 --input x.bin --input x.bin", "--shape MxKxN"),
        ("--op matmul --from fp16 --input x.bin --input x.bin --shape 4x4x5", "x.bin"),
        (
            "--op matmul --from fp16 --input x.bin --input x.bin --input x.bin --shape 4x4x4",
            "bias of 4",
        ),
        ("--op matmul --from fp16 --input x.bin --input x.bin --probe", "your own"),
        ("--op matmul --from fp16 --input x.bin --input x.bin --device 950", "--probe"),
        ("--from fp16 --to bf16 --probe", "goes with matmul"),
        ("--op add --from fp16 --accumulation pto", "goes with matmul"),
    ],
)
def test_refusals(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.ones(16, "f2").tofile("x.bin")
    outcome = tilecast("generate", "case", *words.split())
    assert outcome.status == 2 and message in outcome.err, outcome.err
    assert not (tmp_path / "case").exists()


def test_it_says_when_the_final_cast_hides_an_element():
    assert "dropped elements" in generate("fp16", "bf16", shape=(1, 2048, 64)).blind_spots[-1]
    assert generate("fp16", "bf16").blind_spots == ()
