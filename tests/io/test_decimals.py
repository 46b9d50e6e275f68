"""Decimal text is rounded once, from its exact value."""

import ctypes
import platform
import random
from decimal import Context
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from support.command import tilecast
from support.files import random_array

import tilecast as tc
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.plans.conversion import resolve_conversion

_DIGITS = Context(prec=900)
# FE_UPWARD, FE_DOWNWARD and FE_TOWARDZERO
_HOST_MODES = {"x86_64": (0x800, 0x400, 0xC00), "aarch64": (1 << 22, 2 << 22, 3 << 22)}


def decimal(value):
    return str(_DIGITS.divide(value.numerator, value.denominator))


def hard_decimals(fmt, count):
    """Values and midpoints, and numbers nearer to them than a double can tell."""
    first, last = fmt.ordinal(fmt.min_code), fmt.ordinal(fmt.max_code)
    choose = random.Random(0).randrange
    places = {first, max(first, -1), 0, last - 1, *(choose(first, last) for _ in range(count))}
    words = []
    for place in sorted(places):
        low, high = (fmt.value(fmt.from_ordinal(place + step)) for step in (0, 1))
        for point in (low, (low + high) / 2, high, high + (high - low) / 2):
            words += [decimal(point * (1 + Fraction(side, 10**40))) for side in (-1, 0, 1)]
    return words


def short_decimals(count):
    """At most 19 digits: doubles, their ties, the decimals next to those, and any others."""
    choose = random.Random(0).randrange
    for _ in range(count):
        places = choose(28)
        exact = choose(1, max(2, 10**19 // 5**places)) * 5**places
        yield from (f"{exact + step}e-{places}" for step in (-1, 0, 1))
        yield f"{np.float32(choose(1 << 24) * 2.0 ** choose(-90, 60)):.18e}"
        yield f"-{choose(1 << choose(1, 64))}e{choose(30)}"
        yield f"{choose(100)}.{choose(10 ** choose(20)):0{choose(24)}}E{choose(-345, 310):+}"


@pytest.mark.parametrize(
    ("fmt", "word", "code"),
    [
        ("fp32", "1.00000005960464477539062500000000001", 0x3F800001),
        ("fp32", "1.000000059604644775390625", 0x3F800000),
        ("bf16", "1.01171874999999999999999", 0x3F81),
        ("e4m3", "1.06250000000000000000001", 0x39),
        ("fp64", "2.4703282292062328e-324", 1),
        ("fp64", "9007199254740993.0000000000000000001", 0x4340000000000001),
        ("e8m0", "1.41421356237309504880168", 127),
        ("e8m0", "1.41421356237309504880169", 128),
    ],
)
def test_a_hop_through_a_double_would_show(tmp_path, fmt, word, code):
    (tmp_path / "x.txt").write_text(word)
    assert tc.load(tmp_path / "x.txt", fmt).codes.tolist() == [code]


@pytest.mark.parametrize("bits", [16, 32, 64])
@pytest.mark.parametrize(
    ("mode", "judge"),
    [
        ("rne", gmpy2.RoundToNearest),
        ("rtz", gmpy2.RoundToZero),
        ("rtm", gmpy2.RoundDown),
        ("rtp", gmpy2.RoundUp),
    ],
)
def test_convert_agrees_with_mpfr(tmp_path, bits, mode, judge):
    words = [*hard_decimals(tc.get_format(f"fp{bits}"), 30), *short_decimals(1000)]
    (tmp_path / "x.txt").write_text("\n".join(words))
    paths = tmp_path / "x.txt", tmp_path / "y.npy"
    assert tilecast("convert", *paths, "--to", f"fp{bits}", "--rounding", mode).status == 0
    context = gmpy2.ieee(bits)
    context.round = judge
    with context:
        expected = [float(gmpy2.mpfr(word)) for word in words]
    assert np.load(paths[1]).tobytes() == np.array(expected, f"f{bits // 8}").tobytes()


@pytest.mark.parametrize("fmt", tc.FORMATS, ids=str)
def test_convert_agrees_with_the_exact_model(tmp_path, fmt):
    words = [*hard_decimals(fmt, 3), "1e30", "-1e400", "1e-400", "-0", "inf", "nan", "0.3"]
    (tmp_path / "x.txt").write_text("\n".join(words))
    paths = tmp_path / "x.txt", tmp_path / "y.npy"
    for turn, mode in enumerate(tc.Rounding):
        saturate, profile = bool(turn % 2), ("pto", "ocp", "ascend")[turn % 3]
        options = ["--rounding", mode, "--profile", profile, *["--saturate"] * saturate]
        summary = tilecast("convert", *paths, "--to", fmt, *options, "--json").json
        conversion = resolve_conversion("fp64", fmt, mode, saturate, profile)
        codes, flags = zip(*(convert_value(parse_value(w), conversion) for w in words), strict=True)
        assert tc.load(paths[1], fmt).codes.tolist() == list(codes)
        assert summary["flags"] == str(tc.Flags(int(np.bitwise_or.reduce(flags))))


def test_only_the_valid_region_raises_flags(tmp_path):
    (tmp_path / "x.csv").write_text("0.5,0.1\n2.0,1e9\n")
    arguments = "convert", tmp_path / "x.csv", tmp_path / "y.bin", "--to", "e4m3", "--json"
    assert tilecast(*arguments).json["flags"] == "OF+NX"
    assert tilecast(*arguments, "--valid", "2x1").json["flags"] == "none"


@pytest.mark.parametrize("fmt", ["fp64", "fp32", "bf16"])
def test_the_host_does_not_change_text(tmp_path, fmt):
    torch = pytest.importorskip("torch")
    codes = random_array(fmt, 200).codes
    array = tc.convert(tc.from_codes(np.concatenate([codes, codes >> 12]), fmt), fmt)
    tc.save(tmp_path / "plain.txt", array)
    torch.set_flush_denormal(True)
    try:
        with np.errstate(all="raise"):
            tc.save(tmp_path / "flushed.txt", array)
            back = tc.load(tmp_path / "flushed.txt", fmt)
    finally:
        torch.set_flush_denormal(False)
    assert (tmp_path / "flushed.txt").read_text() == (tmp_path / "plain.txt").read_text()
    assert back.tobytes() == array.tobytes()


@pytest.mark.parametrize("quote", ["", '"'], ids=["clean", "quoted"])
@pytest.mark.parametrize("fmt", ["fp64", "fp32", "bf16"])
def test_the_host_rounding_mode_does_not_change_text(tmp_path, fmt, quote):
    if platform.system() != "Linux" or platform.machine() not in _HOST_MODES:
        pytest.skip("the numbers of this host's rounding modes are not known")
    words = [*hard_decimals(tc.get_format(fmt), 5), *(f"{n}e{n % 40 - 20}" for n in range(300))]
    (tmp_path / "x.txt").write_text("\n".join(quote + word + quote for word in words))
    paths = tmp_path / "x.txt", tmp_path / "y.txt"

    def there_and_back():
        summary = tilecast("convert", *paths, "--to", fmt, "--json").json
        return summary, paths[1].read_text(), tc.load(paths[1], fmt).tobytes()

    expected, libm = there_and_back(), ctypes.CDLL("libm.so.6")
    for mode in _HOST_MODES[platform.machine()]:
        try:
            assert libm.fesetround(mode) == 0
            assert there_and_back() == expected
        finally:
            libm.fesetround(0)
