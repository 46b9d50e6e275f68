"""Codes and flags against MPFR and SoftFloat, for the kernels and for the exact model."""

import random
from functools import cache

import numpy as np
import pytest
from support.judge import assert_equals_exact
from support.mpfr import hard_operands, mpfr

import tilecast as tc

MODES = [mode.value for mode in tc.Rounding]
OPERATIONS = ["add", "subtract", "multiply", "divide", "fma", "round"]


def custom(exponent_bits, fraction_bits, specials="ieee", bias=None):
    name = f"e{exponent_bits}f{fraction_bits}{specials}{'' if bias is None else bias}"
    fields = {"exponent_bits": exponent_bits, "fraction_bits": fraction_bits}
    return tc.define_format(name, **fields, specials=specials, bias=bias)


NAMED = "fp64 fp32 tf32 hf32 fp16 bf16 e4m3 e5m2 e4m3fnuz e5m2fnuz e4m3b11fnuz"
FORMATS = [
    *map(tc.get_format, NAMED.split()),
    # On both sides of each change of lanes or of method.
    *(custom(3, 12), custom(5, 13), custom(7, 24), custom(11, 23), custom(3, 28), custom(8, 29)),
    *(custom(8, 23, "fn"), custom(2, 1), custom(5, 0, "fn"), custom(1, 30, "fnuz")),
    *(custom(8, 23, bias=-700), custom(10, 52, "fnuz", 1000), custom(4, 3, bias=40)),
]


def run(operation, operands, fmt, **options):
    arrays = (tc.from_codes(codes, fmt) for codes in operands)
    return getattr(tc, operation)(*arrays, element_flags=True, **options)


@cache
def judged(operation, fmt, mode, count=300):
    return [mpfr(operation, x, fmt, mode) for x in hard_operands(operation, fmt, count).T.tolist()]


def check(operation, fmt, mode, count=300):
    operands = hard_operands(operation, fmt, count)
    result = run(operation, operands, fmt, rounding=mode)
    expected = judged(operation, fmt, mode, count)
    assert_equals_exact(result, expected, operands.T, f"{operation} {fmt} {mode}")


def modes_for(operation, fmt):
    """Rounding is shared with conversions, so the formats take the other modes in turn."""
    return ["rne", MODES[1 + (FORMATS.index(fmt) + OPERATIONS.index(operation)) % 6]]


@pytest.mark.parametrize("fmt", FORMATS, ids=str)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_kernel_and_exact_model_equal_mpfr(monkeypatch, operation, fmt):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    for mode in modes_for(operation, fmt):
        check(operation, fmt, mode)
    exact, cases = getattr(tc.exact, operation), hard_operands(operation, fmt).T.tolist()
    assert [exact(*x, fmt, rounding=mode) for x in cases] == judged(operation, fmt, mode)


@pytest.mark.parametrize("fmt", [FORMATS[index] for index in (0, 1, 8, 13)], ids=str)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_compiled_kernel_equals_mpfr(monkeypatch, operation, fmt):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    mode, operands = modes_for(operation, fmt)[1], hard_operands(operation, fmt)
    check(operation, fmt, mode)
    alone = run(operation, operands.repeat(64, 1), fmt, rounding=mode)  # each picks its own path
    assert_equals_exact(alone[::64], judged(operation, fmt, mode), operands.T)


@pytest.mark.parametrize("fmt", FORMATS, ids=str)
@pytest.mark.parametrize("operation", ["multiply", "divide"])
def test_the_quick_path_equals_mpfr(monkeypatch, operation, fmt):
    """On NumPy, it is taken where the whole array allows it."""
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    mode, operands = modes_for(operation, fmt)[1], hard_operands(operation, fmt)[:, -40:]
    for case, expected in zip(operands.T, judged(operation, fmt, mode)[-40:], strict=True):
        assert_equals_exact(run(operation, case[:, None], fmt, rounding=mode), [expected], [case])


@pytest.mark.parametrize("seed", range(12))
def test_random_formats_equal_mpfr(monkeypatch, seed):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    rng = random.Random(seed)
    specials, bias = rng.choice(["ieee", "fn", "fnuz"]), rng.choice([None, rng.randint(-50, 600)])
    fmt = custom(rng.randint(2, 9), rng.randint(1, 52), specials, bias)
    for operation in OPERATIONS:
        check(operation, fmt, rng.choice(MODES), 100)


@pytest.mark.parametrize("name", ["fp64", "fp32", "fp16"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_equals_softfloat(monkeypatch, operation, name):
    sf = pytest.importorskip("softfloatpy")
    from support.softfloat import softfloat_of

    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    fmt = tc.get_format(name)
    anything = np.random.default_rng(2).integers(0, 1 << fmt.bits, (3, 200), fmt.code_dtype)
    hard = hard_operands(operation, fmt)
    operands = np.concatenate([hard, anything[: len(hard)]], axis=1)
    kind = getattr(sf, f"Float{fmt.bits}")
    for mode in ("rne", "rna", "rtz", "rtm", "rtp"):
        expected = [softfloat_of(operation, kind, x, fmt, mode) for x in operands.T.tolist()]
        assert_equals_exact(
            run(operation, operands, fmt, rounding=mode), expected, operands.T, mode
        )


@pytest.mark.parametrize("name", ["fp64", "tf32", "fp16", "e4m3fnuz", "hif8"])
@pytest.mark.parametrize("operation", [*OPERATIONS, "maximum", "minimum"])
def test_flushing_equals_the_exact_model(monkeypatch, operation, name):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    fmt, exact = tc.get_format(name), getattr(tc.exact, operation)
    operands = hard_operands(operation, tc.get_format("e4m3") if name == "hif8" else fmt)
    expected = [exact(*x, fmt, flush_subnormals=True) for x in operands.T.tolist()]
    assert_equals_exact(run(operation, operands, fmt, flush_subnormals=True), expected, operands.T)


@pytest.mark.parametrize(
    ("operation", "fmt", "operands", "options", "code", "flags"),
    [
        ("fma", "fp16", (0x44BD, 0x4B76, 0xD46A), {}, 0x2D0F, "none"),  # 2C00 if rounded twice
        ("fma", "fp16", (0x7BFF, 0x7BFF, 0xFC00), {}, 0xFC00, "none"),
        ("fma", "fp16", (0, 0x7C00, 0x7E00), {}, 0x7E00, "NV"),
        ("fma", "fp16", (0x7E00, 0x7C00, 0xFC00), {}, 0x7E00, "none"),
        ("divide", "e4m3", (0xB8, 0), {}, 0x7F, "DZ"),
        ("divide", "e4m3fnuz", (0x80, 0), {}, 0x80, "none"),  # its NaN is no zero
        ("multiply", "hif8", (0x80, 0x6F), {}, 0x80, "none"),
        ("multiply", "hif8", (0, 0x6F), {}, 0x80, "NV"),
        ("add", "hif8", (0x6E, 0x6E), {}, 0x6F, "OF+NX"),
        ("subtract", "hif8", (0x08, 0x08), {"rounding": "rtm"}, 0, "none"),
        ("subtract", "e4m3fnuz", (0x40, 0), {}, 0x40, "none"),
        ("subtract", "fp16", (0x3C00, 0x3C00), {"rounding": "rtm"}, 0x8000, "none"),
        ("subtract", "fp16", (0x0400, 0x0401), {"flush_subnormals": True}, 0x8000, "UF+NX"),
        ("add", "e4m3fnuz", (0x81, 0x81), {"flush_subnormals": True}, 0, "none"),
        ("round", "fp16", (0xB400,), {}, 0x8000, "NX"),
        ("round", "fp16", (0x0001,), {"rounding": "rtp", "flush_subnormals": True}, 0, "none"),
        ("round", "hif8", (0x98,), {}, 0, "NX"),  # -0.5, and there is no -0
        ("round", custom(2, 3), (0x17,), {}, 0x18, "OF+NX"),  # 3.75 is its largest value
        ("maximum", "fp16", (0x7C01, 0xBC00), {}, 0xBC00, "NV"),
        ("maximum", "fp16", (0x7C01, 0xBC00), {"nan": "propagate"}, 0x7E00, "NV"),
        ("minimum", "fp16", (0xFE01, 0xFE02), {}, 0x7E00, "none"),
        ("maximum", "fp16", (0x8000, 0), {}, 0, "none"),
        ("maximum", "fp16", (0, 0x8000), {}, 0, "none"),
        ("minimum", "fp16", (0, 0x8000), {}, 0x8000, "none"),
        ("minimum", "fp16", (0x8000, 0), {}, 0x8000, "none"),
    ],
)
def test_worked_values(operation, fmt, operands, options, code, flags):
    result = run(operation, operands, fmt, **options)
    assert (result.codes, str(result.flags)) == (code, flags)
    assert getattr(tc.exact, operation)(*operands, fmt, **options) == (code, result.flags)


@pytest.mark.parametrize("name", ["fp64", "tf32", "e4m3fnuz", "hif8"])
@pytest.mark.parametrize(
    ("operation", "nan", "judge"),
    [
        ("maximum", "ignore", np.fmax),
        ("maximum", "propagate", np.maximum),
        ("minimum", "ignore", np.fmin),
        ("minimum", "propagate", np.minimum),
    ],
)
def test_extremes_equal_numpy(engine, operation, nan, judge, name):
    fmt, exact = tc.get_format(name), getattr(tc.exact, operation)
    operands = hard_operands(operation, tc.get_format("e4m3") if name == "hif8" else fmt)
    result = run(operation, operands, fmt, nan=nan)
    a, b, y = (tc.convert(tc.from_codes(x, fmt), "fp64") for x in (*operands, result.codes))
    assert np.array_equal(y.to_numpy(), judge(a.to_numpy(), b.to_numpy()), equal_nan=True)
    assert_equals_exact(result, [exact(*x, fmt, nan=nan) for x in operands.T.tolist()], operands.T)
