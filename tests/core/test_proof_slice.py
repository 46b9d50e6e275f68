"""A seeded slice of `make exhaustive`, and evidence that its judges can fail."""

import random

import numpy as np
import pytest

import tilecast as tc
from proof import division, fp32, sixteen
from proof.judge import MismatchError

MODES = [mode.value for mode in tc.Rounding]


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")


def chunk_of(value):
    return int(np.float32(value).view(np.uint32)) // fp32.CHUNK


@pytest.mark.parametrize("fmt", [fmt for fmt in tc.FORMATS if fmt.bits <= 16], ids=str)
def test_fp32_chunks(fmt):
    rng = random.Random(fmt.name)
    edges = (fmt.smallest_positive / 2, -fmt.smallest_normal * 0.99, fmt.max, -np.inf, np.nan)
    chunks = [*map(chunk_of, edges), chunk_of(-min(fmt.max * 5, 1e38)), rng.choice(fp32.CHUNKS)]
    for saturate in (False, True):
        assert fp32.sweep(fmt.name, rng.choice(MODES), saturate, chunks) == 7 * fp32.CHUNK


@pytest.mark.parametrize("source", ["fp16", "bf16", "s16", "u16"])
def test_sixteen_bit_sources(source):
    rng = random.Random(source)
    for fmt in rng.sample(tc.FORMATS, 5):
        assert sixteen.sweep(source, fmt.name, rng.choice(MODES), rng.random() < 0.5, 31) == 2115


@pytest.mark.parametrize("rounding", MODES)
def test_fp16_division(rounding):
    dividends = [0, 0xFC00, 0x7C01, *random.Random(rounding).sample(range(1 << 16), 4)]
    assert division.sweep(rounding, dividends, stride=31) == 7 * 2115


@pytest.mark.parametrize("part", ["codes", "element_flags"])
@pytest.mark.parametrize(("destination", "value"), [("e4m3", 1.3), ("e4m3", 1e30), ("s8", 300)])
def test_one_wrong_bit_is_found(destination, value, part, monkeypatch):
    real = tc.convert

    def faulty(*arguments, **options):
        result = real(*arguments, **options)
        if options.get("element_flags"):
            getattr(result, part)[12345] ^= 1
        return result

    monkeypatch.setattr(tc, "convert", faulty)
    with pytest.raises(MismatchError, match="3039 gives"):
        fp32.sweep(destination, "rne", False, [chunk_of(value)])


def test_lanes_that_are_mixed_up_are_found(monkeypatch):
    real = tc.convert

    def faulty(x, *arguments, **options):
        codes = x.codes.copy()
        pairs = codes[: codes.size // 16 * 16].reshape(-1, 16)[:, 4:6]
        pairs[...] = pairs[:, ::-1].copy()
        return real(tc.from_codes(codes, x.format), *arguments, **options)

    monkeypatch.setattr(tc, "convert", faulty)
    with pytest.raises(MismatchError, match="gives"):
        fp32.sweep("e4m3", "rne", False, range(chunk_of(1), chunk_of(4)))


@pytest.mark.parametrize(
    "summed",
    [lambda each: each[each.size % 2 :: 2], lambda each: np.append(each, tc.Flags.NX)],
    ids=["half of the lanes", "always inexact"],
)
def test_wrong_summed_flags_are_found(summed, monkeypatch):
    real = tc.convert

    def faulty(*arguments, element_flags=False, **options):
        y = real(*arguments, element_flags=True, **options)
        raised = int(np.bitwise_or.reduce(summed(y.element_flags)))
        return y if element_flags else tc.Array(y.codes, y.format, raised)

    monkeypatch.setattr(tc, "convert", faulty)
    with pytest.raises(MismatchError, match="raises"):
        fp32.sweep("e4m3", "rne", False, range(chunk_of(1), chunk_of(2)))


def test_division_is_checked_on_the_general_path_too(monkeypatch):
    real = tc.divide

    def faulty(a, b, **options):
        y = real(a, b, **options)
        vectors = b.codes[: b.size // 16 * 16].reshape(-1, 16)
        general = b.format.is_nan(vectors).any(axis=1, keepdims=True)
        y.codes[: vectors.size] ^= (general & (vectors == 31 * 500)).ravel()
        return y

    monkeypatch.setattr(tc, "divide", faulty)
    with pytest.raises(MismatchError, match="0x3c8c gives code"):
        division.sweep("rne", [0x4200], stride=31)
