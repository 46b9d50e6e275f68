"""Formats that users define, the FNUZ types and E6M2."""

import pickle
import random
from fractions import Fraction

import gfloat
import ml_dtypes
import numpy as np
import pytest
from support.edges import edge_codes, valid_codes
from support.judge import check_conversion

import tilecast as tc
from tilecast.exact.conversion import convert_value
from tilecast.exact.values import finite
from tilecast.plans.conversion import resolve_conversion

FNUZ = {"e4m3fnuz": (4, 3, 8), "e5m2fnuz": (5, 2, 16), "e4m3b11fnuz": (4, 3, 11)}


def random_format(rng):
    while True:
        exponent_bits = rng.choice([1, 2, 3, 4, 5, 5, 6, 8, 8, 11])
        fills = [bits - 1 - exponent_bits for bits in (4, 8, 16, 32, 64)]
        fraction_bits = rng.choice([0, 1, 2, 3, 4, rng.randrange(53), *fills])
        bias = rng.choice([None, None, 127, rng.randint(-20, 160), rng.randint(-1000, 1075)])
        try:
            return tc.define_format(
                "random",
                exponent_bits=exponent_bits,
                fraction_bits=fraction_bits,
                bias=bias,
                specials=rng.choice(["ieee", "ieee", "fn", "fnuz", "none"]),
            )
        except tc.ArgumentError:
            continue


def code_near(fmt, value):
    return convert_value(finite(value), resolve_conversion("fp64", fmt, "rtz", True)).code


def telling_codes(source, destination, rng):
    """Both formats' ends and subnormal boundaries, with the ties around them."""

    def ordinals(fmt):
        last, normal = fmt.ordinal(fmt.max_code), 1 << fmt.descriptor.fraction_bits_max
        wanted = {0, 1, normal - 1, normal, last - 1, last, rng.randint(0, last)}
        return sorted(ordinal for ordinal in wanted if ordinal <= last)

    points = []
    for ordinal in ordinals(destination):
        value, beside = (
            destination.value(destination.from_ordinal(o)) for o in (ordinal, abs(ordinal - 1))
        )
        points += [value + abs(value - beside) * Fraction(q, 4) for q in (-1, 0, 2, 3, 4)]
    centres = {source.ordinal(code_near(source, abs(point))) for point in points if point}
    near = {centre + step for centre in centres | {*ordinals(source)} for step in (-1, 0, 1)}
    first, last = source.ordinals
    signed = (ordinal * rng.choice((1, -1)) for ordinal in sorted(near))
    codes = {source.from_ordinal(ordinal) for ordinal in signed if first <= ordinal <= last}
    if not source.is_integer:
        sign, one = 1 << source.descriptor.sign_bit, source.from_ordinal(1)
        codes |= {sign, abs(sign - one), 2 * sign - one, source.max_code + 2 * one}
    codes = np.array(
        [code for code in sorted(codes) if code >> source.bits == 0], source.code_dtype
    )
    return codes[source.is_valid(codes)]


def check_random_format(seed):
    rng = random.Random(seed)
    fmt, built_in = random_format(rng), rng.choice(tc.FORMATS)
    wide = tc.get_format(rng.choice(["fp32", "fp32", "bf16", "fp16", "fp64"]))
    pairs = [(wide, fmt), (built_in, fmt), (fmt, built_in), (fmt, random_format(rng))]
    for source, destination in pairs:
        options = {"saturate": rng.random() < 0.5, "profile": rng.choice(["pto", "ocp", "ascend"])}
        codes = telling_codes(source, destination, rng)
        check_conversion(
            codes, source, destination, rounding=rng.choice(list(tc.Rounding)), **options
        )
    codes = telling_codes(fmt, fmt, rng)
    numbers = tc.from_codes(codes[fmt.decompose(codes).available], fmt)
    assert list(map(Fraction, numbers.to_numpy().tolist())) == list(
        map(fmt.value, numbers.codes.tolist())
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_formats_equal_the_exact_model(seed, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm" if seed % 10 == 0 else "numpy")
    check_random_format(seed)


@pytest.mark.parametrize("seed", range(30))
def test_random_formats_equal_gfloat(seed):
    rng = random.Random(seed)
    e, m, specials = (
        rng.randint(2, 7),
        rng.randint(1, 9),
        rng.choice(["ieee", "fn", "fnuz", "none"]),
    )
    bias = rng.randint(-10, 40)
    fmt = tc.define_format("mine", exponent_bits=e, fraction_bits=m, bias=bias, specials=specials)
    info = gfloat.FormatInfo(
        "mine",
        k=1 + e + m,
        precision=m + 1,
        bias=bias,
        is_signed=True,
        domain=gfloat.Domain.Extended if specials == "ieee" else gfloat.Domain.Finite,
        has_nz=specials != "fnuz",
        num_high_nans={"ieee": (1 << m) - 1, "fn": 1}.get(specials, 0),
        has_subnormals=True,
        is_twos_complement=False,
    )
    codes = np.arange(1 << (1 + e + m))
    values = gfloat.decode_ndarray(info, codes)
    assert np.array_equal(np.asarray(tc.from_codes(codes, fmt), "f8"), values, equal_nan=True)

    grid = np.unique(values[np.isfinite(values)])
    middles = (grid[1:] + grid[:-1]) / 2
    x = np.concatenate(
        [grid, grid * 1.01, middles, *(np.nextafter(middles, s) for s in (-1e99, 1e99))]
    )
    modes = {"rne": "TiesToEven", "rna": "TiesToAway", "rtz": "TowardZero", "rtp": "TowardPositive"}
    for ours, theirs in modes.items():
        saturate = specials == "none" or rng.random() < 0.5
        expected = gfloat.round_ndarray(info, x, gfloat.RoundMode[theirs], saturate)
        result = tc.convert(x, fmt, rounding=ours, saturate=saturate)
        assert np.array_equal(np.asarray(result, "f8"), expected, equal_nan=True)


@pytest.mark.parametrize("name", FNUZ)
def test_fnuz_types_equal_ml_dtypes(name, engine):
    dtype = getattr(ml_dtypes, f"float8_{name}")
    e, m, bias = FNUZ[name]
    mine = tc.define_format("mine", exponent_bits=e, fraction_bits=m, bias=bias, specials="fnuz")
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        x = np.concatenate([halves.astype("f4"), edge_codes("fp32", name).view("f4")])
        expected = x.astype(dtype)
    result = tc.convert(x, dtype)
    assert result.to_ml_dtypes().dtype == dtype
    assert result.tobytes() == tc.convert(x, mine).tobytes() == expected.tobytes()
    assert np.array_equal(tc.asarray(expected).to_numpy(), expected.astype("f4"), equal_nan=True)
    assert tc.convert(x, name, out=np.empty_like(expected)).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", ["e4m3fnuz", "e5m2fnuz"])
def test_fnuz_tensors(name):
    torch = pytest.importorskip("torch")
    x = torch.linspace(-200, 200, 999)
    theirs = x.to(getattr(torch, f"float8_{name}"))
    assert tc.convert(x, theirs.dtype).to_torch().dtype == theirs.dtype
    assert tc.convert(x, name).tobytes() == tc.asarray(theirs).tobytes()


def test_a_defined_format():
    fmt = tc.define_format("E3M4", exponent_bits=3, fraction_bits=4)
    info = ml_dtypes.finfo(ml_dtypes.float8_e3m4)
    assert (fmt.bits, fmt.max, fmt.smallest_positive) == (8, info.max, info.smallest_subnormal)
    assert pickle.loads(pickle.dumps(fmt)) == fmt
    known = tc.define_format("e4m3fnuz", exponent_bits=4, fraction_bits=3, specials="fnuz")
    assert known is tc.get_format("float8_e4m3fnuz")
    assert known not in tc.FORMATS


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("x", {"exponent_bits": 0}, "exponent_bits must be a whole number from 1 to 11"),
        ("x", {"fraction_bits": 53}, "fraction_bits must be"),
        ("x", {"fraction_bits": 2.0}, "fraction_bits must be"),
        ("x", {"fraction_bits": 0}, "needs 2 exponent bits and 1 fraction bit"),
        ("x", {"exponent_bits": 1, "fraction_bits": 0, "specials": "fn"}, "only zero and NaN"),
        ("x", {"exponent_bits": 11, "fraction_bits": 52, "specials": "none"}, "no bias"),
        ("x", {"bias": 1073}, "from -1009 to 1072"),
        ("x", {"specials": "inf"}, "ieee, fn, fnuz, none"),
        ("e4m3", {}, "already names E4M3"),
        ("mxfp4", {}, "already names mxfp4"),
        ("a\x1b[0m", {}, "must be a letter"),
        (4, {}, "needs a name"),
    ],
)
def test_define_format_refuses(name, options, message):
    with pytest.raises(tc.Error, match=message):
        tc.define_format(name, **{"exponent_bits": 4, "fraction_bits": 3, **options})


def test_e6m2_values_and_edges():
    values = tc.from_codes([0x00, 0xC0, 0xC1, 0xFE], "e6m2").tolist()
    assert values == [2.0**-48, 1, 1.25, 49152]
    x = [1.125, 1.375, 1.2, 0, -0.0, 2.0**-49, -1, 49153, np.inf, np.nan]
    y = tc.convert(x, "e6m2", element_flags=True)
    assert y.codes.tolist() == [0xC0, 0xC2, 0xC1, 0, 0, 0, 0xFF, 0xFF, 0xFF, 0xFF]
    assert [str(tc.Flags(flags)) for flags in y.element_flags] == (
        ["NX"] * 3 + ["UF+NX"] * 3 + ["NV", "OF+NX", "OF+NX", "none"]
    )
    assert tc.convert(x, "e6m2", rounding="rna", saturate=True).codes[[0, 7]].tolist() == [
        0xC1,
        0xFE,
    ]


@pytest.mark.parametrize("other", tc.FORMATS, ids=str)
def test_e6m2_equals_the_exact_model(other, monkeypatch):
    rng = random.Random(other.name)
    monkeypatch.setenv("TILECAST_ENGINE", "llvm" if other.name in ("FP32", "BF16") else "numpy")
    options = {"rounding": rng.choice(list(tc.Rounding)), "saturate": rng.random() < 0.5}
    check_conversion(edge_codes(other, "e6m2"), other, "e6m2", profile="ascend", **options)
    check_conversion(valid_codes(tc.get_format("e6m2")), "e6m2", other, **options)
