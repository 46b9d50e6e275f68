"""sqrt, rsqrt, reciprocal, exp and log: worked values, and MPFR on hard and random operands."""

import decimal
import random
from functools import cache

import numpy as np
import pytest
from support.judge import assert_equals_exact
from support.mpfr import mpfr
from support.process import run_python

import tilecast as tc
from proof import functions
from proof.judge import MismatchError

NAMES = ["sqrt", "rsqrt", "reciprocal", "exp", "log"]
MODES = [mode.value for mode in tc.Rounding]
each_function = pytest.mark.parametrize("name", NAMES)


def custom(exponent_bits, fraction_bits, specials="ieee", bias=None):
    name = f"e{exponent_bits}f{fraction_bits}{specials}{'' if bias is None else bias}"
    fields = {"exponent_bits": exponent_bits, "fraction_bits": fraction_bits}
    return tc.define_format(name, **fields, specials=specials, bias=bias)


FORMATS = [
    *map(tc.get_format, ["fp32", "tf32", "hf32", "fp16", "bf16", "e4m3", "e5m2", "e4m3fnuz"]),
    # Long lanes, no room for log's results, no room for 1, and two that are too precise for exp.
    *(custom(11, 23), custom(2, 9), custom(8, 23, bias=-700), custom(4, 3, bias=40)),
    *(custom(7, 24), tc.get_format("fp64")),
]


def takes(name, fmt):
    return name not in ("exp", "log") or fmt.precision <= 24


@cache
def operands(fmt):
    """The edges, where exp leaves the range, the neighbours of 1, squares, and random codes."""
    rng = np.random.default_rng(fmt.bits)
    sign, normal = 1 << (fmt.sign_bit - fmt.low_zero_bits), fmt.normal_rank
    ends = np.log([float(x) for x in (fmt.max, fmt.smallest_normal, fmt.smallest_positive)])
    values = [1, 2, 4, 9, 2**-25, -(2**-25), *ends, ends[2] - np.log(2), *rng.normal(0, 9, 6)]
    near = [code >> fmt.low_zero_bits for code in tc.convert(values, fmt).codes.tolist()]
    near += [0, sign, normal, fmt.max_rank, fmt.max_rank + 1, fmt.max_rank + 1 | sign]
    words = [(word + step) % (2 * sign) for word in near for step in (-1, 0, 1)]
    words += rng.integers(0, sign, 20).tolist()
    return np.array([word << fmt.low_zero_bits for word in words], fmt.code_dtype)


@cache
def judged(name, fmt, mode):
    return [mpfr(name, [code], fmt, mode) for code in operands(fmt).tolist()]


def check(name, fmt, mode):
    x, function = tc.from_codes(operands(fmt), fmt), getattr(tc, name)
    result = function(x, rounding=mode, element_flags=True)
    assert_equals_exact(result, judged(name, fmt, mode), x.codes, f"{name} {fmt} {mode}")
    return result


@each_function
def test_kernel_and_exact_model_equal_mpfr(monkeypatch, name):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    for turn, fmt in enumerate(fmt for fmt in FORMATS if takes(name, fmt)):
        mode = MODES[(turn + NAMES.index(name)) % 7]
        check(name, fmt, mode)
        twin = [getattr(tc.exact, name)(x, fmt, rounding=mode) for x in operands(fmt).tolist()]
        assert twin == judged(name, fmt, mode)


@each_function
@pytest.mark.parametrize(("fmt", "mode"), [("fp32", "rne"), ("fp16", "rtp")])
def test_compiled_kernel_equals_mpfr(monkeypatch, name, fmt, mode):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    fmt = tc.get_format(fmt)
    check(name, fmt, mode)
    for code, expected in zip(operands(fmt), judged(name, fmt, mode), strict=True):
        alone = getattr(tc, name)(tc.from_codes([code], fmt), rounding=mode)  # summed flags
        assert (alone.codes[0], alone.flags) == expected, hex(code)


@each_function
def test_hif8_and_flushing_equal_the_exact_model(name):
    for fmt, codes in (("hif8", np.arange(256)), ("fp16", operands(tc.get_format("fp16")))):
        options = {"rounding": "rna", "flush_subnormals": fmt == "fp16"}
        result = getattr(tc, name)(tc.from_codes(codes, fmt), element_flags=True, **options)
        twin = [getattr(tc.exact, name)(code, fmt, **options) for code in codes.tolist()]
        assert_equals_exact(result, twin, codes)


@pytest.mark.parametrize(
    ("name", "row"),
    [  # of +0, -0, +Inf, -Inf and -1, as in PTO's unary.asl
        ("exp", "3C00, 3C00, 7C00, 0000, 35E3 NX"),
        ("log", "FC00 DZ, FC00 DZ, 7C00, 7E00 NV, 7E00 NV"),
        ("reciprocal", "7C00 DZ, FC00 DZ, 0000, 8000, BC00"),
        ("sqrt", "0000, 8000, 7C00, 7E00 NV, 7E00 NV"),
        ("rsqrt", "7C00 DZ, FC00 DZ, 0000, 7E00 NV, 7E00 NV"),
    ],
)
def test_special_values(name, row):
    x = tc.from_codes([0, 0x8000, 0x7C00, 0xFC00, 0xBC00, 0xFE01, 0x7C01], "fp16")
    cells = [cell.split() for cell in f"{row}, 7E00, 7E00 NV".split(", ")]
    expected = [(int(code, 16), sum(tc.Flags[x] for x in flags)) for code, *flags in cells]
    assert_equals_exact(getattr(tc, name)(x, element_flags=True), expected, x.codes)


@pytest.mark.parametrize(
    ("name", "fmt", "codes", "expected"),
    [
        ("exp", "fp32", "3BFFFF80 3F7F8000", "3F810100 402DA16E"),  # PTO's cases of EXPDIF
        ("log", "fp32", "3F800000", "00000000"),
        ("log", "e4m3", "00", "7F"),
        ("rsqrt", "e4m3", "80", "7F"),
        ("sqrt", "fp16", "7BFF", "5BFF"),
        ("sqrt", "fp32", "00776672", "1FF7402B"),
        ("reciprocal", "fp16", "C727 C73D 3F16 BD5B 4479", "B079 B06C 3884 B9FA 3328"),
        ("rsqrt", "fp16", "3AAB 4066 4158 40A0 455C", "3C62 3965 38E5 3943 36E9"),
    ],
)
def test_worked_values(name, fmt, codes, expected):
    x, y = ([int(code, 16) for code in text.split()] for text in (codes, expected))
    assert getattr(tc, name)(tc.from_codes(x, fmt)).codes.tolist() == y


def test_a_product_with_the_reciprocal_is_not_the_quotient():
    assert tc.multiply(5, tc.reciprocal(3)).codes == 0x3FD55556
    assert tc.divide(5, 3).codes == 0x3FD55555


def test_exp_reaches_zero_and_stays_there():
    assert not tc.exp(np.arange(-2000, -103, dtype=np.float32)).codes.any()


def test_the_callers_decimal_settings_change_nothing():
    program = "import tilecast as tc; print(tc.exp([0.7]).codes[0], tc.log([0.7]).codes[0])"
    hostile = f"import decimal; decimal.setcontext(decimal.Context(2, {decimal.ROUND_UP!r})); "
    assert run_python(hostile + program).stdout.split() == [
        str(mpfr(name, [0x3F333333], tc.get_format("fp32"), "rne")[0]) for name in ("exp", "log")
    ]


def test_what_is_refused():
    with pytest.raises(tc.ArgumentError, match="sqrt takes floats, not S32"):
        tc.sqrt(np.array([4], np.int32))
    with pytest.raises(tc.ArgumentError, match="up to 24 significant bits, and FP64 has 53"):
        tc.exp(np.array([1.0]))
    with pytest.raises(tc.ArgumentError, match="no NaN"):
        tc.log(tc.convert([1], "e2m1"))
    assert tc.exact.exp(0x3FF0000000000000, "fp64").code == 0x4005BF0A8B145769


@each_function
def test_a_slice_of_the_proof(monkeypatch, name):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    assert functions.sweep_fp32(name, 8101) == 9 << 16
    assert functions.sweep_leading_bits(name, range(1), 101) >= 2 << 16
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    assert functions.sweep_sixteen(name, "bf16", random.Random(name).choice(MODES), 61) == 1075


def test_the_proof_finds_one_wrong_bit(monkeypatch):
    real = tc.exp

    def faulty(x, **options):
        result = real(x, **options)
        result.codes[x.view(np.uint32) == 0x40001234] ^= 1
        return result

    monkeypatch.setattr(tc, "exp", faulty)
    with pytest.raises(MismatchError, match="exp of 0x40001234 gives code"):
        functions.sweep_fp32("exp", 1 << 14)
