"""Other libraries agree with us, in the cases where they are known to be right."""

import en_dtypes
import gfloat
import gfloat.formats
import gmpy2
import ml_dtypes
import numpy as np
import pytest
import softfloatpy as sf
from support.edges import edge_codes, valid_codes

import tilecast as tc

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the peers' casts overflow

SOFTFLOAT_MODES = {
    "rne": sf.RoundingMode.NEAR_EVEN,
    "rna": sf.RoundingMode.NEAR_MAX_MAG,
    "rtz": sf.RoundingMode.MIN_MAG,
    "rtm": sf.RoundingMode.MIN,
    "rtp": sf.RoundingMode.MAX,
}
SOFTFLOAT_FLAGS = {
    sf.ExceptionFlag.INEXACT: tc.Flags.NX,
    sf.ExceptionFlag.UNDERFLOW: tc.Flags.UF,
    sf.ExceptionFlag.OVERFLOW: tc.Flags.OF,
    sf.ExceptionFlag.INVALID: tc.Flags.NV,
}
SOFTFLOAT_TYPES = {
    "f64": sf.Float64,
    "f32": sf.Float32,
    "f16": sf.Float16,
    "i64": sf.Int64,
    "i32": sf.Int32,
}
GFLOAT_MODES = {
    "rne": gfloat.RoundMode.TiesToEven,
    "rna": gfloat.RoundMode.TiesToAway,
    "rtz": gfloat.RoundMode.TowardZero,
    "rtm": gfloat.RoundMode.TowardNegative,
    "rtp": gfloat.RoundMode.TowardPositive,
}
GFLOAT_FORMATS = {
    "fp32": gfloat.formats.format_info_binary32,
    "fp16": gfloat.formats.format_info_binary16,
    "bf16": gfloat.formats.format_info_bfloat16,
    "e4m3": gfloat.formats.format_info_ocp_e4m3,
    "e5m2": gfloat.formats.format_info_ocp_e5m2,
    "e3m2": gfloat.formats.format_info_ocp_e3m2,
    "e2m3": gfloat.formats.format_info_ocp_e2m3,
    "e2m1": gfloat.formats.format_info_ocp_e2m1,
}
MPFR_MODES = {
    "rne": gmpy2.RoundToNearest,
    "rtz": gmpy2.RoundToZero,
    "rtm": gmpy2.RoundDown,
    "rtp": gmpy2.RoundUp,
}
ML_DTYPES = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
ML_DTYPES += ["float6_e3m2fn", "float6_e2m3fn", "float4_e2m1fn"]
EN_DTYPES = ["hifloat8", "float6_e3m2", "float6_e2m3", "float4_e2m1", "float4_e1m2", "float8_e8m0"]


def inputs(source, destination, with_nan=False):
    """The edges, and seeded codes from all over."""
    fmt = tc.get_format(source)
    scattered = np.frombuffer(np.random.default_rng(2).bytes(2400), fmt.code_dtype)
    codes = np.concatenate([edge_codes(source, destination), scattered])
    return tc.from_codes(codes if with_nan else codes[~fmt.is_nan(codes)], fmt)


def assert_same_values(ours, theirs):
    ours, theirs = np.asarray(ours, np.float64), theirs.astype(np.float32).astype(np.float64)
    np.testing.assert_array_equal(ours, theirs)
    numbers = ~np.isnan(ours)
    np.testing.assert_array_equal(np.signbit(ours[numbers]), np.signbit(theirs[numbers]))


def softfloat(x, source, destination, mode):
    function = getattr(sf, f"{source}_to_{destination}")
    sf.set_rounding_mode(SOFTFLOAT_MODES[mode])
    extra = (SOFTFLOAT_MODES[mode], True) if destination.startswith("i") else ()
    results = []
    for code in x.codes.tolist():
        operand = SOFTFLOAT_TYPES[source].from_bytes(code.to_bytes(x.format.bits // 8, "big"))
        sf.set_exception_flags(0)
        result = int.from_bytes(function(operand, *extra).to_bytes(), "big")
        raised = sf.get_exception_flags()
        results.append((result, sum(ours for bit, ours in SOFTFLOAT_FLAGS.items() if raised & bit)))
    return results


def codes_and_flags(x, destination, **options):
    y = tc.convert(x, destination, element_flags=True, **options)
    return list(zip(y.codes.tolist(), y.element_flags.tolist(), strict=True))


@pytest.mark.parametrize("mode", SOFTFLOAT_MODES)
@pytest.mark.parametrize(
    "pair", ["f64 f32", "f64 f16", "f32 f16", "f32 bf16", "i64 f16", "i64 f32", "i64 f64"]
)
def test_softfloat_codes_and_flags(pair, mode, engine):
    source, destination = pair.split()
    x = inputs(source, destination, with_nan=True)
    ours, theirs = codes_and_flags(x, destination, rounding=mode), softfloat(x, *pair.split(), mode)
    assert [flags for _, flags in ours] == [flags for _, flags in theirs]
    numbers = np.flatnonzero(~x.format.is_nan(x.codes))
    assert [ours[index] for index in numbers] == [theirs[index] for index in numbers]


@pytest.mark.parametrize("destination", ["f32", "f16"])
def test_softfloat_round_to_odd(destination, engine):
    x = inputs("f64", destination)
    truncated = softfloat(x, "f64", destination, "rtz")
    expected = [(code | bool(flags & tc.Flags.NX), flags) for code, flags in truncated]
    assert codes_and_flags(x, destination, rounding="rto") == expected


@pytest.mark.parametrize("mode", SOFTFLOAT_MODES)
def test_softfloat_integers_in_range(mode, engine):
    x = inputs("f64", "i32")
    ours = codes_and_flags(x, "i32", rounding=mode, saturate=True)
    # SoftFloat clamps as we do, but calls it invalid.
    theirs = softfloat(x, "f64", "i32", mode)
    overflow = tc.Flags.OF | tc.Flags.NX
    assert ours == [(code, overflow if flags == tc.Flags.NV else flags) for code, flags in theirs]


@pytest.mark.parametrize("mode", MPFR_MODES)
@pytest.mark.parametrize("destination", ["tf32", "hf32", "bf16", "e5m2"])
@pytest.mark.parametrize("source", ["fp64", "s64"])
def test_mpfr_values_and_flags(source, destination, mode):
    descriptor = tc.get_format(destination).descriptor
    precision, bias = descriptor.fraction_bits_max + 1, descriptor.exponent_bias
    x = inputs(source, destination)
    x = x[np.isfinite(x.to_numpy()) & (x.to_numpy() != 0)]
    y = tc.convert(x, destination, rounding=mode, element_flags=True)
    for value, ours, flags in zip(x.tolist(), y.tolist(), y.element_flags, strict=True):
        context = gmpy2.context(
            precision=precision,
            emax=bias + 1,
            emin=3 - bias - precision,
            subnormalize=True,
            round=MPFR_MODES[mode],
        )
        with context as active:
            theirs = gmpy2.mpfr(gmpy2.mpq(*value.as_integer_ratio()))
            raised = active.inexact * (0x10 | active.underflow * 0x08 | active.overflow * 0x04)
        assert (ours, flags) == (float(theirs), raised), value


@pytest.mark.parametrize("mode", GFLOAT_MODES)
@pytest.mark.parametrize("destination", GFLOAT_FORMATS)
@pytest.mark.parametrize("source", ["fp32", "fp64"])
def test_gfloat(source, destination, mode):
    x, info = inputs(source, destination), GFLOAT_FORMATS[destination]
    for saturate in (True, False) if x.format.canonical_nan and info.num_nans else (True,):
        doubles = np.asarray(x, np.float64)
        theirs = gfloat.round_ndarray(info, doubles, GFLOAT_MODES[mode], saturate)
        assert_same_values(tc.convert(x, destination, rounding=mode, saturate=saturate), theirs)


@pytest.mark.parametrize("name", ML_DTYPES)
@pytest.mark.parametrize("source", ["fp32", "fp64", "s64"])
def test_ml_dtypes(source, name, engine):
    if source != "fp32" and ml_dtypes.__version__.startswith(("0.5.", "0.6.")):
        pytest.skip("before 0.7, ml_dtypes narrows through float32 and so rounds twice")
    x = inputs(source, name)
    assert_same_values(tc.convert(x, name), x.to_numpy().astype(getattr(ml_dtypes, name)))


@pytest.mark.parametrize("source", ["fp16", "bf16", "fp32"])
def test_en_dtypes_hif8(source, engine):
    fmt = tc.get_format(source)
    x = inputs(source, "hif8", True) if fmt.bits == 32 else tc.from_codes(valid_codes(fmt), fmt)
    theirs = x.to_ml_dtypes().astype(np.float32).astype(en_dtypes.hifloat8)
    np.testing.assert_array_equal(tc.convert(x, "hif8", rounding="rna").codes, theirs.view("u1"))


@pytest.mark.parametrize("name", EN_DTYPES[1:5])
def test_en_dtypes_fp6_and_fp4(name, engine):
    x = inputs("fp32", name)
    theirs = x.to_numpy().astype(getattr(en_dtypes, name))
    np.testing.assert_array_equal(tc.convert(x, name, saturate=True).codes, theirs.view("u1"))


def test_en_dtypes_truncates_to_e8m0_as_ascend_does(engine):
    values = inputs("fp32", "e8m0").to_numpy()
    values = values[(values >= 2.0**-127) & (values < 2.0**127)]
    theirs = values.astype(en_dtypes.float8_e8m0).view("u1")
    np.testing.assert_array_equal(tc.convert(values, "e8m0", profile="ascend").codes, theirs)


@pytest.mark.parametrize(
    "dtype",
    [getattr(ml_dtypes, name) for name in (*ML_DTYPES, "float8_e8m0fnu", "int4", "uint4")]
    + [getattr(en_dtypes, name) for name in EN_DTYPES],
)
def test_every_code_decodes_alike(dtype, engine):
    theirs = valid_codes(tc.get_format(dtype)).view(dtype)
    assert_same_values(tc.convert(theirs, "fp32"), theirs)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e5m2", "float8_e4m3fn"])
def test_torch(name):
    torch = pytest.importorskip("torch")
    tensor = inputs("fp32", name).to_torch()
    ours = tc.convert(tensor, name, saturate=name == "float8_e4m3fn", profile="ocp")
    assert_same_values(ours, tensor.to(getattr(torch, name)).float().numpy())
