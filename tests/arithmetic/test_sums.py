"""Sums: worked values, each order against NumPy's own additions, and kernels against the twin."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest
from support.judge import assert_equals_exact
from support.operations import patterns
from support.sums import IN_NUMPY, worked_terms

import tilecast as tc

ORDERS = [*IN_NUMPY, "exact"]
MODES = [mode.value for mode in tc.Rounding]
NX, OF, NV = tc.Flags.NX, tc.Flags.OF, tc.Flags.NV


@pytest.mark.parametrize(
    ("length", "order", "code"),
    [
        (256, "sequential", 0xC31BB6D4),
        (256, "exact", 0xC31BB6DC),
        (461, "sequential", 0xC24B6D95),
        (11, "sequential", 0xC255B6DA),
    ],
)
def test_worked_values(length, order, code):
    x = worked_terms(length)
    assert tc.sum(x, order=order).codes == code
    assert tc.exact.sum(x.view(np.uint32), "fp32", order=order) == (code, NX)


@pytest.mark.parametrize("order", IN_NUMPY)
def test_each_order_equals_numpy_additions(order, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    rng = np.random.default_rng(len(order))
    lengths = [1, 2, 7, 35, 64]
    if any(word in order for word in ("row", "binary", "lane")):
        lengths += [65, 128, 200, 461, 900]
    for turn, length in enumerate([128, 256, 512, 1024] if "special" in order else lengths):
        dtype = np.float16 if turn % 3 == 2 else np.float32
        x = rng.standard_normal((length, 6)).astype(dtype)
        x[:, 0] = -0.0
        expected = IN_NUMPY[order](x).tobytes()
        axis = turn % 2
        assert tc.sum(x.T.copy() if axis else x, axis, order).tobytes() == expected, length
        twin = tc.exact.sum(tc.asarray(x[:, 1]).codes, dtype, order=order)
        assert tc.from_codes(twin.code, dtype).tobytes() == IN_NUMPY[order](x)[1].tobytes()


@pytest.mark.parametrize("order", sorted(IN_NUMPY.keys() - {"a2-special"}))
@pytest.mark.sweep
def test_every_length_equals_numpy_additions(order, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    x = np.random.default_rng(0).standard_normal((130 if order == "a2-row" else 40, 2200), "f4")
    for length in (*range(1, 140), *range(140, 2200, 21), *range(192, 2200, 64)):
        expected = IN_NUMPY[order](x[:, :length].T).tobytes()
        for axis, terms in enumerate((x[:, :length].T.copy(), x[:, :length])):
            assert tc.sum(terms, axis, order).tobytes() == expected, (length, axis)


@pytest.mark.parametrize("order", ["950-binary", "a2-binary", "pairwise", "a2-row"])
def test_no_added_zero_saturates_an_infinite_term(order, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    for length in (3, 6, 129) if order == "a2-row" else (3, 6, 7):
        x = np.full((2, length), -6e4, np.float16)
        x[0, 0] = x[1, -1] = np.inf
        check_against_twin(tc.asarray(x), 1, order=order, saturate=True)


@pytest.mark.parametrize(
    ("dtype", "order"),
    [
        ("f4", "sequential"),
        ("f4", "950-row"),
        ("f4", "a2-row"),
        ("f4", "lane-by-lane"),
        ("f2", "950-column"),
        ("f8", "pairwise"),
    ],
)
def test_compiled_rows_equal_numpy_additions(dtype, order, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    x = np.random.default_rng(0).standard_normal((131, 523)).astype(dtype)
    x[3, 5], x[4, -1] = np.inf, np.nan
    for rows in (x, x[:1], x[::-1, 1:]):
        result = tc.sum(rows, order=order)
        assert result.tobytes() == IN_NUMPY[order](rows.T).tobytes()
        assert result.flags == NX


@pytest.mark.parametrize("accumulator", [np.float16, np.float32])
def test_many_sums_take_several_trees_in_a_pass(accumulator, engine):
    x = np.random.default_rng(0).standard_normal((130, 1000)).astype(np.float16)
    x[3, 5], x[4, 700] = np.inf, np.nan
    columns = x.reshape(13, 10000)
    result = tc.sum(columns, 0, "a2-binary", accumulator=accumulator, format=accumulator)
    assert result.tobytes() == IN_NUMPY["a2-binary"](columns.astype(accumulator)).tobytes()
    rows = x.astype(accumulator)
    assert tc.ascend.row_sum(rows, "a2").tobytes() == IN_NUMPY["a2-row"](rows.T).tobytes()


def test_long_passes_keep_each_sums_flags(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    x = np.ones((500, 133), np.float16)
    x[7, 70], x[9, :2] = 2**-9, 6e4
    expected = np.zeros(500, np.uint8)
    expected[[7, 9]] = NX, OF | NX
    for order in ("950-row", "a2-row", "lane-by-lane"):
        result = tc.sum(x, order=order, element_flags=True)
        np.testing.assert_array_equal(result.element_flags, expected)
        assert result.codes[0] == tc.convert(133, "fp16").codes


def check_against_twin(x, axis, format=None, **options):
    result = tc.sum(x, axis, format=format, element_flags=True, **options)
    rows = np.moveaxis(x.codes, axis, -1).reshape(-1, x.shape[axis])
    expected = [tc.exact.sum(row, x.format, format, **options) for row in rows.tolist()]
    assert_equals_exact(result, expected, rows, f"{x.format} {format} {options}")
    summed = tc.sum(x, axis, format=format, **options)
    assert (summed.tobytes(), summed.flags) == (result.tobytes(), result.flags)


@pytest.mark.parametrize("seed", range(30))
def test_any_types_and_modes_equal_the_twin(seed, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    rng, order = random.Random(seed), [x for x in ORDERS if x != "a2-special"][seed % 10]
    floats = ["fp64", "fp32", "tf32", "fp16", "bf16", "e4m3", "e5m2fnuz", "hif8"]
    source, accumulator = rng.choice([*floats, "e2m1"]), rng.choice(floats)
    shape = (2, rng.choice([1, 2, 3, 5, 12, 21]), 3)
    codes = patterns("fp32" if source == "tf32" else source, seed, 256)
    x = tc.convert(codes[rng.sample(range(256), math.prod(shape))], source).reshape(shape)
    options = {"order": order, "accumulator": accumulator, "rounding": MODES[seed % 7]}
    options["saturate"] = seed % 4 == 0
    check_against_twin(x, 1, rng.choice([None, *floats]), **options)


@pytest.mark.parametrize(
    ("source", "accumulator", "mode"),
    [
        ("fp16", "fp16", "rtm"),
        ("fp16", "fp32", "rtp"),
        ("bf16", "fp32", "rne"),
        ("fp64", "fp32", "rtz"),
    ],
)
def test_the_cpus_additions_raise_the_twins_flags(source, accumulator, mode, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    x, options = patterns(source, size=600), {"accumulator": accumulator, "rounding": mode}
    for pair in x.reshape(2, -1).T[::2]:
        result = tc.sum(pair, **options)
        assert (result.codes, result.flags) == tc.exact.sum(pair.codes, source, **options)


def test_the_exact_sum_is_the_true_one(engine):
    rng = np.random.default_rng(1)
    x = np.ldexp(rng.standard_normal((9, 12)), rng.integers(-150, 120, (9, 12))).astype("f4")
    x = np.concatenate([x, -x[:, 2:]], axis=1)  # all but two cancel
    expected = [float(sum(map(Fraction, row))) for row in x.tolist()]
    assert tc.sum(x, order="exact", format="fp64").tolist() == expected


@pytest.mark.parametrize(
    ("terms", "sequential", "exact"),
    [
        ([], (0, 0), (0, 0)),
        ([-0.0, -0.0], (0, 0), (0x8000, 0)),
        ([6e4, 6e4, -6e4], (0x7C00, OF | NX), (0x7B53, 0)),
        ([np.nan, np.inf, -np.inf], (0x7E00, 0), (0x7E00, NV)),
        ([2048, 1, 1], (0x6800, NX), (0x6801, 0)),
    ],
)
def test_zeros_specials_and_flags(terms, sequential, exact):
    x = tc.asarray(np.array(terms, np.float16))
    for order, expected in (("sequential", sequential), ("exact", exact)):
        result = tc.sum(x, order=order)
        assert (
            (result.codes, result.flags) == expected == tc.exact.sum(x.codes, "fp16", order=order)
        )


def test_accumulator_and_result_types():
    x = np.array([2048, 1, 1, 1], np.float16)
    in_fp32 = tc.sum(x, accumulator="fp32")
    assert (in_fp32.format.name, in_fp32.item()) == ("FP16", 2052)
    assert tc.sum(x, format="fp32").item() == 2051
    assert tc.sum(x.astype(np.float32), format="fp16").item() == 2052
    assert tc.sum(x, accumulator="fp16", format="fp32").item() == 2048
    assert tc.sum(tc.convert([6, 6, 0.5], "e2m1"), format="fp16").item() == 12.5


def test_integers_wrap():
    x = np.random.default_rng(2).integers(-128, 128, (5, 70), np.int8)
    for order in ("sequential", "pairwise", "exact"):
        assert tc.sum(x, order=order).tolist() == x.sum(-1, np.int8).tolist()
    assert tc.sum(x, 0, format="s64").tolist() == x.sum(0).tolist()
    assert tc.sum(tc.convert([7, 7, -1], "s4x2")).item() == -3


def test_axes_layouts_and_out(engine):
    x = np.arange(120, dtype=">f4").reshape(4, 5, 6)[::-1, :, ::2]
    for axis in (0, 1, -1, None):
        for keepdims in (False, True):
            result = tc.sum(x, axis, "pairwise", keepdims=keepdims)
            np.testing.assert_array_equal(
                result, x.sum(axis, np.float32, keepdims=keepdims), strict=True
            )
    expected = x.sum(1)
    tc.sum(x, 1, out=x[:, 0])
    np.testing.assert_array_equal(x[:, 0], expected)
    assert tc.sum(np.zeros((0, 3), "f4"), element_flags=True).element_flags.shape == (0,)


def test_no_order_changes_or_shares_its_operand():
    for order in IN_NUMPY.keys() - {"a2-special"}:
        for length in (1, 70):
            x = np.ones((2, length), np.float32)
            assert not np.shares_memory(tc.sum(x, order=order).codes, x)
            assert (x == 1).all()


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([1.0], {"order": "kahan"}, "unknown order 'kahan'; use sequential, pairwise, exact"),
        ([1.0], {"axis": 1}, "axis must be a whole number from -1 to 0"),
        (1.0, {}, "0-d array has none"),
        ([1.0], {"accumulator": "s32"}, "all floats or all integers"),
        ([1.0], {"accumulator": "e2m1"}, "has no arithmetic"),
        ([1.0], {"order": "a2-special"}, "128, 256, 512 or 1024 terms, not 1"),
        (np.broadcast_to(np.float32(1), 2**30 + 1), {"order": "exact"}, r"up to 2\*\*30 terms"),
    ],
)
def test_what_is_refused(x, options, message):
    with pytest.raises(tc.ArgumentError, match=message):
        tc.sum(x, **options)
