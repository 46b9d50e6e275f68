"""Tracing a dump's values to its golden, on dumps that plain NumPy made."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support import misplacing
from support.command import tilecast
from support.misplacing import KINDS, WHOLE, golden_of

import tilecast as tc

locate, SHAPE = tc.golden.locate, (64, 96)


def golden_for(kind="float16", shape=SHAPE):
    return golden_of(kind, shape, np.random.default_rng(1))


@pytest.mark.parametrize("fault", WHOLE)
def test_one_fault_throughout(fault):
    spoil, name, words = WHOLE[fault]
    for kind in ("digits", ("float32", "uint8", "counting")[len(fault) % 3]):
        golden = golden_for(kind)
        dump = np.ascontiguousarray(spoil(golden)).reshape(SHAPE)
        for shape in (SHAPE, -1)[: 1 if fault in misplacing.NEED_A_SHAPE else 2]:
            result = locate(dump.reshape(shape), golden.reshape(shape))
            move = result.moves[0]
            assert move.name == name and words in move.text, (kind, str(result))
            assert np.array_equal(dump.flat[move.positions], golden.flat[move.sources])
            assert result.left <= 16
            explained = sum(move.count for move in result.moves)
            assert explained + result.left == result.different == (dump != golden).sum()


@pytest.mark.parametrize("kind", ["float16", "float32", "int64"])
def test_shifts_by_bytes_and_swapped_bytes(kind):
    golden = golden_for(kind)
    for count in (1, 3, 35):
        result = locate(misplacing.late_bytes(golden, count), golden.ravel())
        assert f"shifted {count} byte" in result.moves[0].text
        assert "toward the end" in result.moves[0].text and result.left <= 18
    (move,) = locate(golden.byteswap(), golden).moves
    assert (move.name, move.where) == ("bytes", "throughout")
    result = locate(misplacing.nz(golden.byteswap()), golden.ravel())
    assert "NZ layout" in result.moves[0].text and "bytes" in result.moves[0].text


@pytest.mark.parametrize("kind", KINDS[:5])
def test_several_faults_at_once_are_each_traced_to_their_true_source(kind):
    seeded = np.random.default_rng(list(kind.encode()))
    for number in range(4):
        golden, shape = golden_of(kind, SHAPE, seeded), SHAPE if number % 2 else -1
        dump, origin = misplacing.with_faults(golden, 1 + number, seeded)
        result = locate(dump.reshape(shape), golden.reshape(shape))
        claimed = np.full(golden.size, -2)
        for move in result.moves:
            claimed[move.positions] = -1 if move.sources is None else move.sources
        # Where two faults touch, an element may fit both by chance.
        assert ((claimed != origin.ravel()) & (dump != golden).ravel()).sum() <= 8, str(result)


def test_the_report_names_regions_sources_and_what_is_left():
    golden = golden_for("float32")
    dump = golden.copy()
    dump[16:32, 32:64], dump[48:, :8], dump[40, 70:73] = golden[:16, 32:64], 0, np.nan
    assert str(locate(dump, golden)).splitlines() == [
        "643 of 6,144 FP32 elements differ.",
        "",
        "512 in [16:32, 32:64]: a stale or repeated copy of golden[0:16, 32:64], which lies "
        "1,536 elements (16 rows, 6,144 bytes) earlier.",
        "  such as  dump[16, 32] is golden[0, 32]",
        "128 in [48:64, 0:8]: all hold 0x00000000 = 0, as if never written.",
        "3 elements are left, in [40, 70:73].",
        "All hold 0x7fc00000 = nan.",
    ]


def test_a_layout_beside_noise_rounding_and_a_stale_tile():
    seeded, golden = np.random.default_rng(2), golden_for()
    dump = misplacing.nz(golden)
    dump[1024:1280] = dump[768:1024]
    dump[seeded.integers(2000, 6000, 40)] = 77
    result = locate(dump, golden.ravel())
    assert [move.name for move in result.moves] == ["layout", "repeat"] and result.left <= 40
    assert np.array_equal(dump[1024:1280], golden.flat[result.moves[1].sources])
    rounded = golden.view(np.uint16) ^ seeded.integers(0, 2, SHAPE, np.uint16)
    result = locate(rounded.view(np.float16).T.ravel(), golden.ravel())
    assert "transposed" in result.moves[0].text and result.noise and not result.left


def test_other_axes_and_a_valid_region():
    golden = golden_for(shape=(4, 6, 8, 10))
    dump = golden.transpose(0, 2, 3, 1).reshape(golden.shape)
    assert "(0, 2, 3, 1)" in locate(dump, golden).moves[0].text
    golden = golden_for()
    dump = golden.copy()
    dump[:, 65:] = 9
    assert locate(dump, golden, valid=(64, 65))
    dump[:, :65] = golden[:, 2:67]
    result = locate(dump, golden, valid=(64, 65))
    assert "shifted 2 elements" in result.moves[0].text and not result.left


@pytest.mark.parametrize(
    ("fmt", "shape", "given", "stored"),
    [
        ("fp16", (20, 40), True, {"layout": "nz"}),
        ("s32", (32, 64), False, {"layout": "nz", "fractal": 16}),
        ("hif8", (48, 64), False, {"layout": "zz"}),
        ("fp32", (30, 50), False, {"row_stride": 56}),
        ("fp32", (3, 30, 50), True, {"row_stride": 64}),
        ("e2m1", (16, 64), True, {"nibble_order": "high-first"}),
    ],
)
def test_the_printed_options_make_verify_pass(fmt, shape, given, stored):
    golden = tc.convert(np.random.default_rng(3).normal(size=shape) * 50 ** (fmt != "e2m1"), fmt)
    tc.save("golden.bin", golden)
    tc.save("output.bin", golden, **stored)
    known = ["--format", fmt, *["--shape", "x".join(map(str, shape))] * given]
    outcome = tilecast("explain", "output.bin", "--golden", "golden.bin", *known, "--json")
    options = outcome.json["moves"][0]["options"]
    assert outcome.status == 1 and options
    assert tilecast("verify", "output.bin", "golden.bin", *known, *options).status == 0


def hard_goldens(seeded, shape):
    """Data in which equal codes are common, near each other or in step."""
    noise, row = seeded.normal(size=shape), seeded.normal(size=shape[-1])
    wave = np.sin(np.arange(noise.size) / 300).reshape(shape)
    yield from (noise, np.rint(noise), noise > 0, np.maximum(noise, 0), noise * (noise > 1.3))
    yield from (np.sort(noise, None).reshape(shape), wave + noise / 1000)
    yield from (row + 0 * noise, row * (1 + noise / 1000))


@pytest.mark.parametrize(("fmt", "shape"), [("bf16", (16, 200)), ("e4m3", (1021,))])
def test_corruption_and_faults_of_value_are_given_no_move(fmt, shape):
    seeded = np.random.default_rng(4)
    for values in map(np.float64, hard_goldens(seeded, shape)):
        golden, some = tc.convert(values, fmt), seeded.random(shape) < 0.3
        codes = golden.codes
        for dump in (
            np.where(some, seeded.choice(codes.ravel(), shape), codes),
            seeded.permutation(codes.ravel()).reshape(shape),
            codes ^ some.astype(codes.dtype),
            tc.convert(values, fmt, rounding="rtz").codes,
            tc.convert(values * 1.01, fmt).codes,
        ):
            result = locate(dump, golden, format=fmt)
            assert (result.moves, result.left) == ((), (dump != codes).sum()), str(result)


def test_what_is_said_of_a_dump_that_nothing_explains():
    seeded, golden = np.random.default_rng(5), golden_for("float32")
    assert "within 1 ulp" in str(locate(np.nextafter(golden, np.float32(9)), golden))
    assert "own values" in str(locate(seeded.permutation(golden.ravel()), golden.ravel()))
    assert "None of their codes" in str(locate(golden**2 + np.float32(99), golden))


def test_any_sizes():
    seeded = np.random.default_rng(6)
    for dtype in (np.uint8, np.float32, np.uint64):
        for got, wanted in ((1, 1), (1, 2), (2, 1), (3, 3), (40, 7), (7, 40), (33, 33)):
            dump, golden = (seeded.integers(0, 3, size).astype(dtype) for size in (got, wanted))
            result = locate(dump, golden)
            assert bool(result) == np.array_equal(dump, golden) and str(result)
    assert "1 element shorter" in str(locate(np.ones(2), np.ones(3)))
    assert locate(np.float32(1), np.float32(2)).left == 1


def test_the_command_and_the_hint_of_verify():
    golden = golden_for()
    golden.tofile("golden.bin")
    golden.tofile("same.bin")
    misplacing.late(golden, 16).tofile("output.bin")
    for words in (
        "output.bin --golden golden.bin --format fp16",
        "output.bin --golden golden.bin --from fp16",
        "output.bin golden.bin --format fp16",
        "output.bin same.bin --format fp16",
    ):
        outcome = tilecast("explain", *words.split())
        assert outcome.status == 1 and "16 elements (32 bytes) toward the end" in outcome.out
    assert tilecast("explain", "same.bin", "golden.bin", "--format", "fp16").status == 0
    for words in (
        "golden.bin --golden golden.bin --format fp16",
        "output.bin --golden golden.bin",
        "output.bin --golden none.bin --format fp16",
        "output.bin same.bin --golden golden.bin --format fp16",
        "output.bin --golden golden.bin --format fp16 --rounding rtz",
        "output.bin --golden golden.bin --format fp16 --shape 7x7",
    ):
        assert tilecast("explain", *words.split()).status == 2, words
    comparison = pickle.loads(
        pickle.dumps(tc.golden.verify("output.bin", "golden.bin", format="fp16"))
    )
    assert "Hint:" in str(comparison) and "shifted 16 elements" in str(comparison)
    assert "shifted 16 elements" in tilecast("verify", ".", "--format", "fp16").out
    Path("output.bin").write_bytes(bytes(64) + golden.tobytes())
    result = locate("output.bin", "golden.bin", format="fp16", shape=SHAPE)
    assert "32 elements longer" in str(result) and "shifted 32 elements" in str(result)


def test_the_hint_for_a_large_array_comes_from_the_rows_around_its_first_mismatch():
    golden = golden_for("uint8", (3000, 1000))
    dump = golden.copy()
    dump[2500:2516] = golden[2484:2500]
    assert "stale or repeated copy" in str(tc.golden.verify(dump, golden))
