"""`locate` on dumps that also differ in value: by noise, by factors and by other rotations."""

import ml_dtypes
import numpy as np
import pytest
from support import misplacing
from support.command import tilecast

import tilecast as tc
from tilecast.golden.moves.search import locate_within

locate, SHAPE = tc.golden.locate, (64, 96)
BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def relative(seeded):
    golden = seeded.normal(size=SHAPE)
    return np.float32(golden * (1 + 1e-6 * seeded.normal(size=SHAPE))), np.float32(golden)


def cancelling(seeded):
    a, b = seeded.normal(size=(64, 200)), seeded.normal(size=(200, 96))
    return np.float32(a[..., None] * b).sum(axis=1), np.float32(a @ b)


def off_by_ulps(dtype, most):
    def make(seeded):
        golden = (seeded.normal(size=SHAPE) * 30).clip(-120, 120).astype(dtype)
        codes = golden.view(f"i{golden.itemsize}")
        steps = seeded.integers(-most, most + 1, SHAPE) * (abs(golden.astype(float)) > 0.1)
        return (codes + steps).astype(codes.dtype).view(dtype), golden

    return make


NOISES = {
    "relative": relative,
    "cancelling": cancelling,
    "fp16": off_by_ulps(np.float16, 2),
    "bf16": off_by_ulps(BF16, 2),
    "e4m3": off_by_ulps(E4M3, 1),
    "int8": off_by_ulps(np.int8, 1),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.sweep(every=2)
def test_a_stale_tile_and_a_fill_are_found_in_noise(noise):
    dump, golden = NOISES[noise](np.random.default_rng(0))
    dump[16:32, 32:64], dump[48:, :8] = dump[:16, 32:64], 0
    found = locate(dump, golden)
    stale, fill = found.moves
    assert (stale.name, stale.where, fill.name) == ("repeat", "in [16:32, 32:64]", "fill")
    assert (stale.positions - stale.sources == 16 * 96).all() and stale.count > 400
    assert found.noise and found.left <= 2 and not found.fit and not found, str(found)
    assert "stale or repeated" in str(tc.golden.verify(dump, golden))


@pytest.mark.parametrize("fault", misplacing.WHOLE)
@pytest.mark.sweep(every=3)
def test_a_move_of_the_whole_is_found_in_noise(fault):
    spoil, name, words = misplacing.WHOLE[fault]
    make = [*NOISES.values()][[*misplacing.WHOLE].index(fault) % 4]
    dump, golden = make(np.random.default_rng(1))
    found = locate(np.ascontiguousarray(spoil(dump)).reshape(SHAPE), golden)
    assert found.moves[0].name == name and words in found.moves[0].text, str(found)
    assert found.left <= 16, str(found)


def test_a_tolerance_for_each_element_goes_with_it():
    seeded = np.random.default_rng(2)
    golden, tolerance = seeded.normal(size=SHAPE), 10 ** seeded.uniform(-7, -2, SHAPE)
    dump = golden + tolerance * seeded.uniform(-1, 1, SHAPE)
    dump[16:32, 32:64] = dump[:16, 32:64]
    dump[50, 7] = golden[50, 7] + 3 * tolerance[50, 7]
    found = locate_within(tc.asarray(dump), golden, tolerance)
    assert [move.where for move in found.moves] == ["in [16:32, 32:64]"] and found.left == 1
    scaled = tc.convert(golden * seeded.uniform(1.01, 1.02, (64, 1)), "fp16")
    assert locate_within(scaled, golden, abs(golden) / 1000).fit.group == "row"
    found = locate_within(scaled, golden, abs(golden) / 10 + 1e-7)
    assert not (found.moves or found.fit or found.left)


def test_noise_is_told_from_the_few_elements_beyond_it():
    dump, golden = cancelling(np.random.default_rng(3))
    dump[40, 70:73] += 1
    assert "3 elements are left, in [40, 70:73]" in str(locate(dump, golden))


GROUPS = {
    (64, 96): "the whole dump is off by",
    (1, 96): "each row is off by its own",
    (64, 1): "each column is off by its own",
    (1, 32): "each 1x32 block is off by its own",
    (32, 1): "each 32x1 block is off by its own",
    (16, 32): "each 16x32 block is off by its own",
}


@pytest.mark.parametrize("sides", GROUPS, ids=str)
@pytest.mark.parametrize("name", ["factor", "offset"])
@pytest.mark.sweep(every=5)
def test_an_amount_is_fitted_to_each_group(name, sides):
    seeded = np.random.default_rng(sides)
    for dtype, size in ((np.float32, 0.003), (np.float16, 0.03), (np.float64, 3)):
        golden = seeded.normal(size=SHAPE)
        amounts = size * seeded.uniform(0.2, 1, np.floor_divide(SHAPE, sides)) + (name == "factor")
        spread = np.kron(amounts, np.ones(sides))
        dump = golden * spread if name == "factor" else golden + spread
        dump += 1e-6 * seeded.normal(size=SHAPE)
        dump[3, 5], dump[9, 9] = 77, np.nan
        found = locate(dump.astype(dtype), golden.astype(dtype))
        assert (found.fit.name, found.fit.sides, found.fit.outliers.size) == (name, sides, 2), str(
            found
        )
        assert GROUPS[sides] in found.fit.text and not found.moves
        assert np.allclose(found.fit.amounts, amounts, 0, size / 50)


def test_a_factor_in_a_part_of_a_large_dump_and_beside_a_move():
    golden = np.random.default_rng(4).normal(size=(200, 320)).astype(np.float32)
    dump = golden.copy()
    dump[150] *= -2
    assert locate(dump, golden).fit.text == "[150, :] is off by a factor of -2"
    dump = golden * np.float32(1.25)
    dump[:16, :32] = 0
    found = locate(dump, golden)
    assert [move.name for move in found.moves] == ["fill"] and not found.fit.outliers.size
    assert found.fit.text == "the whole dump is off by a factor of 1.25"


def estimated_rsqrt(x):
    """A2's estimate: 512 / sqrt of the middle of one of 256 cells, as a whole number."""
    power = np.floor(np.log2(x) / 2)
    m = x / 4**power
    cell = np.where(m < 2, 1 / 128, 1 / 64)
    return np.rint(512 / np.sqrt((m // cell + 0.5) * cell)) / 512 / 2**power


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
def test_rmsnorm_with_an_estimate_has_a_factor_for_each_row(dtype):
    seeded = np.random.default_rng(5)
    x = seeded.normal(size=(64, 512)) * seeded.uniform(0.5, 4, (64, 1))
    scaled, mean = x * seeded.normal(size=512), (x * x).mean(axis=1, keepdims=True) + 1e-6
    (scaled * estimated_rsqrt(mean)).astype(dtype).tofile("y.bin")
    (scaled / np.sqrt(mean)).astype(dtype).tofile("golden.bin")
    words = "y.bin", "golden.bin", "--format", np.dtype(dtype).name, "--shape", "64x512"
    found = tilecast("explain", *words, "--json").json
    assert found["fit"]["text"].startswith("each row is off by its own factor, at most 0.")
    assert found["fit"]["most"] == pytest.approx((estimated_rsqrt(mean) * mean**0.5).max(), 5e-4)
    assert not found["moves"] and found["notes"][-1] == "Nothing is left."
    assert "Hint: each row is off by its own factor" in tilecast("verify", *words).out


def test_a_truncating_cast_is_not_a_factor():
    x = np.random.default_rng(6).normal(size=(64, 512)).astype(np.float32)
    cut = (x.view(np.uint32) & 0xFFFF0000).view(np.float32)
    assert np.mean(cut / x) == pytest.approx(0.997, abs=3e-4)
    assert not locate(cut, x).fit and not locate(cut.astype(BF16), x.astype(BF16)).fit
    fit = locate((x * 0.997).astype(BF16), x.astype(BF16)).fit
    assert fit.amounts.item() == pytest.approx(0.997, abs=1e-4) and "can look the same" in fit.text


def awkward_goldens(seeded, shape):
    normal, count = seeded.normal(size=shape), np.prod(shape)
    yield from (normal, np.rint(3 * normal) / 3, normal * (normal > 1.3), np.exp(3 * normal - 9))
    yield normal * 10 ** seeded.uniform(-2, 2, (shape[0], 1))
    yield np.sin(np.arange(count) / seeded.uniform(5, 300)).reshape(shape)
    yield np.sort(normal, None).reshape(shape)
    yield normal[:1] * (1 + normal / 1000)


def spoiled(values, fmt, seeded):
    """Dumps that hold no moved value and no factor."""
    codes, shape = tc.convert(values, fmt).codes, values.shape
    size = {"bf16": 2**-6, "fp16": 2**-9, "e4m3": 2**-2}.get(fmt, 10 ** seeded.uniform(-7, -3))
    noisy = tc.convert(values * (1 + size * seeded.normal(size=shape) / 2), fmt).codes
    some = seeded.random(shape) < seeded.choice([0.002, 0.05, 0.3])
    yield noisy
    yield tc.convert(values + size * seeded.normal(size=shape) / 8, fmt).codes
    yield np.where(some, seeded.choice(codes.ravel(), shape), noisy)
    yield codes ^ (some << seeded.integers(0, 8 * codes.itemsize, shape)).astype(codes.dtype)
    yield seeded.permutation(noisy.ravel()).reshape(shape)
    yield tc.convert(values, fmt, rounding=seeded.choice(["rtz", "rtp", "rtm", "rto"])).codes


def false_findings(seed):
    seeded = np.random.default_rng(seed)
    fmt = ("fp32", "bf16", "fp16", "e4m3")[seed % 4]
    shape = ((16, 64), (40, 50), (4, 512))[seed % 3]
    for kind, values in enumerate(awkward_goldens(seeded, shape)):
        for way, dump in enumerate(spoiled(values, fmt, seeded)):
            found = locate(dump, tc.convert(values, fmt), format=fmt)
            if found.moves or found.fit or "sum of squares" in str(found) or "rank" in str(found):
                yield seed, fmt, kind, way, str(found)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.sweep(every=2)
def test_noise_and_corruption_get_no_move_factor_or_rotation(seed):
    assert list(false_findings(seed)) == []


def rope(x, head, pairing, table=None, start=0):
    """`table` says for which pairing the angles are laid out."""
    x = x.reshape(len(x), -1, head)
    angles = np.arange(start, start + len(x))[:, None, None] * 1e4 ** -np.arange(0, 1, 2 / head)
    angles = np.tile(angles, 2) if (table or pairing) == "halves" else angles.repeat(2, -1)
    if pairing == "halves":
        turned = np.concatenate([-x[..., head // 2 :], x[..., : head // 2]], -1)
    else:
        turned = np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
    return (x * np.cos(angles) + turned * np.sin(angles)).reshape(len(x), -1)


@pytest.mark.parametrize(("dtype", "head", "heads"), [("f4", 128, 1), (BF16, 64, 3), ("f2", 96, 2)])
@pytest.mark.sweep(every=3)
def test_the_pairing_of_rope(dtype, head, heads):
    x = np.random.default_rng(7).normal(size=(64, head * heads))

    def report(golden, *dump):
        return str(locate(rope(x, head, *dump).astype(dtype), rope(x, head, golden).astype(dtype)))

    pairing = f"pairs neighbours where the other pairs the halves of each {head} elements"
    assert pairing in report("halves", "neighbours") and pairing in report("neighbours", "halves")
    assert pairing in report("halves", "neighbours", "halves")
    files = (rope(x, head, pairs).astype(dtype) for pairs in ("halves", "neighbours"))
    assert pairing in str(tc.golden.verify(*files))
    assert f"i and i + {head // 2} have the same sum" in report("halves", "halves", None, 1)
    assert "2i and 2i + 1 have the same sum" in report("neighbours", "neighbours", None, 5)


def test_a_fit_says_what_it_leaves():
    golden = np.random.default_rng(5).normal(size=(16, 96)).astype("f4")
    report = str(locate(golden * 1.5 + 0.01, golden))
    assert "errors of up to 0.01" in report and "Nothing is left" not in report
    assert "remain" not in str(locate(golden * 1.5, golden))
    dump = golden * 2
    dump[::3, ::7] = golden[::3, ::7]
    assert str(locate(dump, golden)).endswith("They equal the golden.")
