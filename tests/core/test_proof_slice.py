"""A seeded slice of `make exhaustive`, and evidence that its judges can fail."""

import random

import numpy as np
import pytest

import tilecast as tc
from proof import arithmetic, fp32, narrowing, sixteen
from proof.catalog import conversion_name, sweeps
from proof.judge import MismatchError

MODES = [mode.value for mode in tc.Rounding]


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")


def chunk_of(value):
    return int(np.float32(value).view(np.uint32)) // fp32.CHUNK


@pytest.mark.parametrize("fmt", [fmt for fmt in tc.FORMATS if fmt.bits <= 16], ids=str)
@pytest.mark.sweep(every=3)
def test_fp32_chunks(fmt):
    rng = random.Random(fmt.name)
    edges = (fmt.smallest_positive / 2, -fmt.smallest_normal * 0.99, fmt.max, -np.inf, np.nan)
    chunks = [*map(chunk_of, edges), chunk_of(-min(fmt.max * 5, 1e38)), rng.choice(fp32.CHUNKS)]
    for saturate in (False, True):
        assert fp32.sweep(fmt.name, rng.choice(MODES), saturate, chunks) == 7 * fp32.CHUNK


@pytest.mark.parametrize("mode", MODES)
def test_bf16_where_its_quick_path_ends(mode):
    chunks = [code // fp32.CHUNK for code in (0x807F0000, 0x7F7F0000, 0xFF800000)]
    assert fp32.sweep("bf16", mode, MODES.index(mode) % 2 == 0, chunks) == 3 * fp32.CHUNK


@pytest.mark.parametrize("source", ["fp16", "bf16", "s16", "u16"])
def test_sixteen_bit_sources(source):
    rng = random.Random(source)
    for fmt in rng.sample(tc.FORMATS, 5):
        assert sixteen.sweep(source, fmt.name, rng.choice(MODES), rng.random() < 0.5, 31) == 2115


@pytest.mark.parametrize(
    ("name", "fmt", "flush"),
    [
        *((name, "fp16", False) for name in ("add", "multiply", "divide")),
        *((name, "hif8", name == "subtract") for name in arithmetic.IN_DOUBLES),
        ("fma", "e5m2", True),
    ],
)
def test_arithmetic(name, fmt, flush, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")  # or each mode would be compiled twice
    bits = tc.get_format(fmt).bits
    firsts = [0, 1 << (bits - 1), *random.Random(name).sample(range(1 << bits), 4)]
    stride = 1 if bits == 8 and name != "fma" else 31
    assert arithmetic.sweep(name, fmt, flush, firsts, stride) == 42 * (256 if stride == 1 else 2115)


def test_arithmetic_that_has_other_judges():
    assert arithmetic.sweep_exactly("round", "hif8", rounding="rto") == 256
    assert arithmetic.sweep_exactly("minimum", "hif8", 31, nan="propagate") == 2115
    assert arithmetic.sweep_integers("divide", "s8") == 256 * 255


def test_every_narrowing_variant_has_a_sweep():
    names, variants = sweeps(), list(narrowing.variants())
    assert len(variants) > 1000
    for x in variants:
        name = conversion_name(x.source.name, x.destination, x.rounding.value, x.saturate)
        name += " ocp" * (x.profile.name == "ocp")
        assert name in names or f"narrowing {name}" in names


@pytest.mark.parametrize("source", ["FP64", "FP32", "TF32", "E5M2"])
def test_narrowing(source):
    rng = random.Random(source)
    variants = [x for x in narrowing.variants() if x.source.name == source]
    conversion = rng.choice([x for x in variants if x.destination.bits <= 16])
    assert narrowing.sweep(conversion, [0x3F], stride=7) > 0


@pytest.mark.parametrize("index", [0, 1, 1023, 12345])
def test_one_wrong_bit_in_a_narrowing_is_found(index, monkeypatch):
    real = tc.convert

    def faulty(*arguments, **options):
        result = real(*arguments, **options)
        result.codes[index] ^= 1 << 13
        return result

    monkeypatch.setattr(tc, "convert", faulty)
    variants = (x for x in narrowing.variants() if x.source.name == "FP32")
    with pytest.raises(MismatchError, match=f"{0x3F000000 + index:#x} gives code"):
        narrowing.sweep(next(x for x in variants if x.destination.name == "TF32"), [0x3F])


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
    with pytest.raises(MismatchError, match="(?i)3c8c gives code"):
        arithmetic.sweep("divide", "fp16", firsts=[0x4200], stride=31)
