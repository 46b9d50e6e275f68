"""Stochastic rounding: exact, unbiased, and a function of seed, value and index alone."""

import random

import numpy as np
import pytest
from support.edges import edge_codes
from support.judge import assert_equals_exact

import tilecast as tc
from tilecast.exact.conversion import splitmix64

DESTINATIONS = [fmt for fmt in tc.FORMATS if fmt.name != "E8M0"]


def stochastic(x, format, seed, **options):
    return tc.convert(x, format, rounding="stochastic", seed=seed, **options)


def check(codes, source, destination, seed, **options):
    result = stochastic(
        tc.from_codes(codes, source), destination, seed, element_flags=True, **options
    )
    options.update(rounding="stochastic", seed=seed)
    expected = [
        tc.exact.convert(code, source, destination, index=index, **options)
        for index, code in enumerate(codes.tolist())
    ]
    assert_equals_exact(result, expected, codes, f"{source} to {destination} {options}")


def test_the_generator_is_splitmix64():
    assert [splitmix64(0, index) for index in range(3)] == [
        0xE220A8397B1DCDAF,
        0x6E789E6AA1B965F4,
        0x06C45D188009454F,
    ]


@pytest.mark.parametrize("source", tc.FORMATS, ids=str)
def test_equals_the_exact_model(source, monkeypatch):
    rng = random.Random(source.name)
    for number, destination in enumerate(rng.sample(DESTINATIONS, 4)):
        monkeypatch.setenv("TILECAST_ENGINE", "numpy" if number else "llvm")
        codes = np.array(rng.choices(edge_codes(source, destination), k=149))
        check(codes, source, destination, rng.getrandbits(64), saturate=rng.random() < 0.5)


@pytest.mark.parametrize(
    ("source", "destination"), [("u64", "fp64"), ("s64", "fp64"), ("u32", "fp32")]
)
def test_the_last_bits_of_a_full_width_integer_count(source, destination):
    fmt = tc.get_format(source)
    codes = np.random.default_rng(0).integers(0, 1 << fmt.bits, 4000, fmt.code_dtype)
    check(codes, source, destination, 5)


@pytest.mark.parametrize(
    ("format", "value", "low", "high"),
    [
        ("e4m3", 1.03125, 1, 1.125),
        ("e2m1", -4.5, -4, -6),
        ("hif8", 2.0**-26, 0, 2.0**-22),
        ("bf16", 1 + 2.0**-15, 1, 1 + 2.0**-7),
        ("s8", -0.75, 0, -1),
    ],
)
def test_is_unbiased_and_uncorrelated(format, value, low, high):
    count, chance = 1 << 18, (value - low) / (high - low)
    a, b = (stochastic(np.full(count, value, "f4"), format, s).to_numpy() for s in (0, 1))
    assert set(np.unique(a)) == {low, high}
    assert abs(np.mean(a == high) - chance) < 4 * np.sqrt(chance * (1 - chance) / count)
    for other in (b, np.roll(a, 1), np.roll(b, 1), np.roll(a, 1024)):
        assert abs(np.corrcoef(a == high, other == high)[0, 1]) < 4 / np.sqrt(count)


def test_threads_executors_and_strides_change_nothing(monkeypatch):
    x = np.random.default_rng(0).standard_normal((1031, 2049), np.float32)
    results = set()
    for engine, threads, values in [
        ("llvm", "1", x),
        ("llvm", "8", np.asfortranarray(x)),
        ("llvm", "2", x),
        ("numpy", "2", x),
    ]:
        monkeypatch.setenv("TILECAST_ENGINE", engine)
        monkeypatch.setenv("TILECAST_THREADS", threads)
        results.add(stochastic(values, "e4m3", 7).tobytes())
    assert len(results) == 1
    assert stochastic(x, "e4m3", 8).tobytes() not in results


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("e4m3", {"rounding": "stochastic"}, "needs a seed"),
        ("e4m3", {"seed": 1}, "goes with stochastic rounding, not with RNE"),
        ("e4m3", {"rounding": "stochastic", "seed": -1}, "from 0 to"),
        ("e4m3", {"rounding": "stochastic", "seed": 1 << 64}, "from 0 to"),
        ("e4m3", {"rounding": "stochastic", "seed": 0.5}, "whole number"),
        ("e8m0", {"rounding": "stochastic", "seed": 1}, "not the scale type E8M0"),
    ],
)
def test_refuses(format, options, message):
    with pytest.raises(tc.Error, match=message):
        tc.convert([1.0], format, **options)
