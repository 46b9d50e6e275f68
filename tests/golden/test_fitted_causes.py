"""Causes whose amounts `explain` finds from the dump, on faults that were met in the field."""

import ml_dtypes
import numpy as np
import pytest
from support.causes import check_pasted_back
from support.command import tilecast
from support.units import unit_product

import tilecast as tc

explain, generate, locate = tc.golden.explain, tc.golden.generate, tc.golden.locate
ROOTS = np.float32([0.998046875, 0.705078125, 0.576171875, 0.4990234375])


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "auto")  # NumPy takes a step for each term


def names(explanation):
    return [" ".join(cause.names) for cause in explanation.causes]


def test_the_estimate_on_four_inputs():
    x = np.float32([1, 2, 3, 4])
    for device, options in ((None, ("--quirk", "estimate")), ("a2", ("--estimate",))):
        (cause,) = explain(x, ROOTS, operation="rsqrt", device=device).causes
        assert cause.options == options and "8-bit estimate" in cause.text
    assert names(explain(x, ROOTS.astype("f2").astype("f4"), operation="rsqrt")) == ["estimate"]
    assert "at most 9 significant bits" in str(locate(ROOTS, 1 / np.sqrt(x)))
    assert not explain(x, ROOTS * np.float32([1, 1, 1.002, 1]), operation="rsqrt").causes


def test_a_division_by_the_estimate():
    x, y = np.float32([3, -5, 7.1, 11]), np.float32([1, 2, 3, 4])
    dump = x * np.float32([511 / 512, 511 / 1024, 341 / 1024, 511 / 2048])
    assert names(explain((x, y), dump, operation="divide")) == ["times-estimate"]


def read_on(rows, length, end):
    """Each row as a kernel reads it that takes `length` terms. `end` follows the last row."""
    memory = np.append(rows, np.full(length, end, rows.dtype))
    return memory[np.arange(len(rows))[:, None] * rows.shape[1] + np.arange(length)]


def shuffled_product(a, b):
    order = np.random.default_rng(1).permutation(len(b))
    return sum(np.outer(a[:, k].astype("f4"), b[k].astype("f4")) for k in order)


UNITS = {
    "exact": lambda a, b: np.float32(a.astype(float) @ b.astype(float)),
    "fitted": lambda a, b: unit_product(a, b, block=16, fraction_bits=22),
    "unknown": shuffled_product,
}


@pytest.mark.parametrize(
    ("unit", "k", "length", "end"),
    [
        ("exact", 200, 208, 3),
        ("exact", 200, 208, 0),
        ("exact", 37, 64, np.nan),
        ("fitted", 40, 48, 3),
        ("unknown", 600, 608, 3),  # too long to fit a unit, which takes seconds
        ("unknown", 200, 208, 3),
        ("unknown", 200, 192, 0),
    ],
)
@pytest.mark.sweep(every=4)
def test_the_length_of_a_product(unit, k, length, end):
    seeded = np.random.default_rng(length)
    a, w = (seeded.random((rows, k)).astype("f2") for rows in (16, 12))
    dump = UNITS[unit](read_on(a, length, end), read_on(w, length, end).T)
    explanation = explain((a, w.T), dump, operation="matmul")
    cause = explanation.causes[0]
    assert cause.names[0] == (f"k-extra={length - k}" if length > k else f"k-tail={k - length}")
    assert ("27 elements" in str(cause.caveats)) == (end != 0), str(explanation)
    assert ("any-order" in cause.names) == (unit == "unknown") and "13" not in cause.text
    if unit == "exact":
        again = explain((a, w.T), dump, operation="matmul", quirks=cause.names)
        assert again.matches == (end == 0) and names(again) == ["unknown-terms"] * (end != 0)


@pytest.mark.parametrize(
    ("words", "shapes", "kernel"),
    [
        (
            "matmul --shape 8x48x8 --valid 7x40x6",
            [(8, 48), (48, 8)],
            lambda a, b: a[:, :45] @ b[:45],
        ),
        ("sum --shape 8x48 --valid 7x40", [(8, 48)], lambda x: x[:, :45].sum(1, keepdims=True)),
        ("col_sum --shape 48x8 --valid 40x6", [(48, 8)], lambda x: x[:45].sum(0, keepdims=True)),
    ],
    ids=["matmul", "sum", "col_sum"],
)
@pytest.mark.sweep(every=3)
def test_terms_from_the_padding(words, shapes, kernel):
    inputs = [np.float32(np.random.default_rng(x).integers(1, 99, x)) for x in shapes]
    dump, files = kernel(*inputs), ["a.bin", "b.bin"][: len(inputs)]
    dump[7:], dump[:, 6:] = 0, 0
    for x, path in zip([*inputs, dump], [*files, "y.bin"], strict=True):
        x.tofile(path)
    command = "explain", *files, "y.bin", "--from", "fp32", "--op", *words.split()
    (cause,) = tilecast(*command, "--json").json["causes"]
    assert cause["names"] == ["k-extra=5"] and not cause["caveats"]
    check_pasted_back(command, cause, "y.bin")

    operation, _, shape, _, valid = words.split()
    options = {"operation": operation, "shape": shape, "valid": valid, "quirks": cause["names"]}
    *saved, golden = tc.golden.generate(inputs=inputs, **options).save("case")
    saved = [np.fromfile(path, "f4").reshape(x) for path, x in zip(saved, shapes, strict=True)]
    golden = np.fromfile(golden, "f4").reshape(dump.shape)
    assert np.array_equal(kernel(*saved)[:7, :6], golden[:7, :6]) and np.array_equal(golden, dump)


@pytest.mark.parametrize(
    ("length", "name"), [(208, "k-extra=8"), (197, "k-tail=3"), (192, "drop-tail")]
)
@pytest.mark.sweep(every=3)
def test_the_length_of_a_sum(length, name):
    seeded = np.random.default_rng(length)
    x = seeded.normal(size=(24, 200)).astype("f4")
    terms = read_on(x, length, 9)
    assert names(explain(x, np.add.accumulate(terms, 1)[:, -1], operation="sum"))[0] == name
    shuffled = np.add.accumulate(terms[:, seeded.permutation(length)], 1)[:, -1]
    assert names(explain(x, shuffled, operation="sum")) == [f"{name} any-order"]
    whole = seeded.integers(-30000, 30000, x.shape, np.int16)
    dump = read_on(whole, length, 9).sum(1, np.int16)
    expected = "k-tail=8" if length == 192 else name  # a vector has 128 of these
    assert names(explain(whole, dump, operation="sum")) == [expected]


@pytest.mark.parametrize("draw", ["random", "standard_normal"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.sweep(every=4)
def test_terms_that_nobody_gave_are_counted_by_the_rank_of_the_errors(draw, dtype):
    draw = getattr(np.random.default_rng(2), draw)
    a, b = draw((48, 208)).astype("f2").astype(float), draw((208, 40)).astype("f2").astype(float)
    dump, inputs = (a @ b).astype(dtype), (a[:, :200].astype("f2"), b[:200].astype("f2"))
    explanation = explain(inputs, dump, operation="matmul")
    assert not explanation.causes and "fraction bits" not in str(explanation)
    golden = (a[:, :200] @ b[:200]).astype(dtype)
    for report in (explanation, locate(dump, golden), tc.golden.verify(dump, golden)):
        assert "each sum has 8 terms too many" in str(report)


def test_a_unit_that_truncates_is_not_taken_for_a_wrong_term():
    a, b = (np.random.default_rng(x).random(x).astype("f2") for x in ((32, 200), (200, 32)))
    dump = unit_product(a, b, block=8, fraction_bits=13)
    assert "rank" not in str(locate(dump, UNITS["exact"](a, b)))


def test_a_factor_is_told_where_no_cause_fits():
    x = np.random.default_rng(3).normal(size=(16, 64)).astype("f4")
    dump = x * x * np.linspace(1.001, 1.003, 16, dtype="f4")[:, None]
    explanation = explain((x, x), dump, operation="multiply")
    assert not explanation.causes
    assert "Each row is off by its own factor, at most 0.3%" in str(explanation)


def false_lengths(seed):
    seeded = np.random.default_rng(seed)
    rows, dtype = seeded.choice([1, 2, 4, 32]), seeded.choice(["f4", "f2", "i2"])
    x = (seeded.normal(size=(rows, 50)) * 5).astype(dtype)
    sums = np.add.accumulate(x, 1, dtype)[:, -1].copy()
    sums[: seeded.choice([1, 2, 32])] += (seeded.normal(size=rows) * 9).astype(dtype)[:1]
    return [x for x in names(explain(x, sums, operation="sum")) if "k-" in x]


@pytest.mark.parametrize("seed", range(16, 24))
@pytest.mark.sweep(every=None)
def test_corrupted_sums_get_no_length(seed):
    assert not false_lengths(seed)


ELEMENTS = {"mxfp8": (ml_dtypes.float8_e4m3fn, 448), "mxfp4": (ml_dtypes.float4_e2m1fn, 6)}


@np.errstate(all="ignore")
def mx(x, name, limit, is_inclusive=False):
    """Takes the least power of two under which each block's maximum stays below `limit`."""
    (dtype, top), blocks = ELEMENTS[name], x.astype(float).reshape(-1, 32)
    scaled = abs(blocks).max(1, keepdims=True) / 2.0 ** np.arange(-127, 127)
    codes = (scaled > limit if is_inclusive else scaled >= limit).sum(1).astype(np.uint8)
    is_void = ~np.isfinite(blocks).all(1)
    values = np.where(is_void[:, None], 0, blocks / 2.0 ** (codes[:, None] - 127.0))
    elements = values.clip(-top, top).astype("f4").astype(dtype).reshape(x.shape)
    codes[is_void] = 255
    return tc.BlockArray(tc.asarray(elements), codes.reshape(len(x), -1), name)


@pytest.mark.parametrize(
    ("name", "limit", "is_inclusive", "quirk"),
    [
        ("mxfp8", 432, False, "step-at=432"),
        ("mxfp4", 5, True, "step-above=5"),
        ("mxfp8", 464, False, "step-at=464"),
        ("mxfp8", 240, True, "step-above=240"),
        ("mxfp4", 6.5, False, "step-at=6.5"),
    ],
)
@pytest.mark.sweep(every=3)
def test_where_an_mx_exponent_steps_up(name, limit, is_inclusive, quirk):
    seeded = np.random.default_rng(4)
    x = seeded.normal(size=(128, 512)) * 2 ** seeded.uniform(-9, 9, (128, 1))
    x = x.astype(ml_dtypes.bfloat16)  # so that some maxima lie on the limit
    dump = mx(x, name, limit, is_inclusive)
    (cause,) = explain(x, dump).causes
    assert cause.options == ("--quirk", f"scales:{quirk}") and "the data allows" in cause.text
    assert explain(x, dump, quirks=cause.names)


def test_a_limit_between_the_maxima_of_generated_inputs_and_beside_a_rule():
    x = generate("fp32", "mxfp8", shape=(32, 256)).input.to_numpy()
    dump = mx(x, "mxfp8", 480)
    name = names(explain(x, dump))[0]
    again = generate(inputs=x, format="mxfp8", quirks=[name]).golden
    assert name.startswith("scales:step-") and again.scales.tobytes() == dump.scales.tobytes()
    scales = np.where(abs(x).reshape(32, -1, 32).max(-1) == 0, 127, dump.scales.codes)
    dump = tc.BlockArray(dump.elements, scales.astype(np.uint8), "mxfp8")
    assert names(explain(x, dump))[0] == f"{name} scales:zero-input=0x7f"


def test_a_known_rule_keeps_its_name_and_one_odd_scale_is_no_limit():
    x = np.random.default_rng(5).normal(size=(16, 256)).astype("f4")
    assert "scales:rceil" in names(explain(x, mx(x, "mxfp8", 448, True)))
    assert "step-" not in str(explain(x, mx(x, "mxfp8", 448, True)))
    highest = 512 * np.frexp(abs(x).reshape(-1, 32).max(1))[0].max()
    assert not explain(x, mx(x, "mxfp8", highest)).causes


@pytest.mark.parametrize("amount", ["", "x", "0", "-4", "nan", "inf"])
def test_a_limit_must_be_a_positive_number(amount):
    with pytest.raises(tc.ArgumentError, match="step-at takes a number"):
        generate("fp32", "mxfp8", quirks=[f"scales:step-at={amount}"])


def test_a_tensor_scale_that_is_stored_as_its_reciprocal():
    x = np.random.default_rng(6).normal(size=(16, 64)).astype("f4")
    parts = tc.block_quantize(x, "nvfp4").parts
    parts["tensor_scale"] = np.float32(2688) / abs(x).max()
    (cause,) = explain(x, tc.BlockArray(format="nvfp4", **parts)).causes
    assert cause.names == ("tensor-scale", "stored-tensor-scale-only")
    assert "the reciprocal of" in cause.text
