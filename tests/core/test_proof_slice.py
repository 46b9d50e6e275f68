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
