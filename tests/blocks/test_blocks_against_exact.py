"""Every block format gives its exact twin's codes, scales and flags."""

import random

import numpy as np
import pytest
from support.blocks import check_blocks, check_dequantize, edge_blocks
from support.edges import valid_codes

import tilecast as tc
from tilecast.formats.blocks import BLOCK_FORMATS
from tilecast.plans.blocks import SCALE_RULES

SOURCES = ("fp32", "bf16", "fp16", "fp64")
RULES = [(fmt, rule) for fmt in BLOCK_FORMATS for rule in SCALE_RULES[fmt.family]]


def assert_same_parts(a, b):
    assert a.flags == b.flags
    for name, part in a.parts.items():
        assert np.array_equal(part.codes, b.parts[name].codes), name


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("fmt", BLOCK_FORMATS, ids=str)
def test_edge_blocks_on_both_executors(fmt, source, monkeypatch):
    x = tc.from_codes(edge_blocks(source, fmt.block_size, 30), source)
    x = x if source == SOURCES[BLOCK_FORMATS.index(fmt) % 2] else x[::3]
    options = {"tensor_scale": 0.37} if fmt.name == "nvfp4" else {}
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    checked = check_blocks(x, fmt, **options)
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    assert_same_parts(checked, tc.block_quantize(x, fmt, **options))


@pytest.mark.parametrize(("fmt", "rule"), RULES, ids=str)
def test_every_scale_rule_at_its_turns(fmt, rule, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    for source in ("fp32", SOURCES[1 + RULES.index((fmt, rule)) % 3]):
        x = tc.from_codes(edge_blocks(source, 4, 60), source)
        check_blocks(x, fmt, block_size=None if fmt.name == "hif4" else 4, scale_rule=rule)


@pytest.mark.parametrize("rounding", [*tc.Rounding, "stochastic"], ids=str)
def test_every_rounding_mode(rounding, monkeypatch):
    rng = random.Random(str(rounding))
    compiled = rng.choice(BLOCK_FORMATS)
    for fmt in BLOCK_FORMATS:
        monkeypatch.setenv("TILECAST_ENGINE", "llvm" if fmt == compiled else "numpy")
        source, rule = rng.choice(SOURCES), rng.choice(SCALE_RULES[fmt.family])
        x = tc.from_codes(edge_blocks(source, 16, 30)[rng.randrange(4) :: 4], source)
        seed = rng.getrandbits(64) if rounding == "stochastic" else None
        check_blocks(x, fmt, scale_rule=rule, rounding=rounding, seed=seed)


@pytest.mark.parametrize("fmt", BLOCK_FORMATS[:6], ids=str)
def test_the_quick_route_equals_the_general_one(fmt, monkeypatch):
    """A NaN in its last block sends a whole array down the general route."""
    rng = np.random.default_rng(0)
    every = np.arange(0x8000, dtype=np.uint32)
    for number, rounding in enumerate(tc.Rounding):
        monkeypatch.setenv("TILECAST_ENGINE", "llvm" if number == 0 else "numpy")
        largest = np.maximum(every, rng.integers(0x1400, 0x7F00, every.size, np.uint32))
        near = largest - rng.integers(0, 0x1000, every.size, np.uint32)
        codes = np.stack([largest, every, near, every * 0], 1)[:0x7F00]
        codes[:5], source = 0, ("fp32", "bf16")[number % 2]
        codes |= rng.integers(0, 2, codes.shape, np.uint32) << 15
        if source == "fp32":
            low = rng.choice(np.array([0, 0, 1, 0x8000, 0xFFFF], np.uint32), codes.shape)
            codes = codes << 16 | low * (np.arange(len(codes)) >= 5)[:, None]
        with_nan = np.append(codes, [[tc.get_format(source).canonical_nan] * 4], axis=0)
        options = {"block_size": 4, "rounding": rounding, "element_flags": True}
        options["scale_rule"] = ("floor", "ceil", "even", "rceil")[number // 2]
        quick = tc.block_quantize(tc.from_codes(codes, source), fmt, **options)
        general = tc.block_quantize(tc.from_codes(with_nan, source), fmt, **options)
        assert np.array_equal(quick.scales.codes, general.scales.codes[:-1])
        assert np.array_equal(quick.elements.codes, general.elements.codes[:-1])
        assert np.array_equal(quick.element_flags, general.element_flags[:-1])
        assert quick.flags == general.flags & ~tc.Flags.NV


@pytest.mark.parametrize("tensor_scale", [None, 1, 2.0**-120, 2.0**117, 1e-5])
def test_nvfp4_under_any_tensor_scale(tensor_scale):
    x = tc.from_codes(edge_blocks("fp32", 16, 30), "fp32")
    check_dequantize(check_blocks(x, "nvfp4", tensor_scale=tensor_scale))


@pytest.mark.parametrize("seed", range(27))
def test_any_shape_axis_block_size_and_strides(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setenv("TILECAST_ENGINE", "llvm" if seed % 4 == 0 else "numpy")
    fmt = BLOCK_FORMATS[seed % len(BLOCK_FORMATS)]
    shape = [rng.randint(1, 2) for _ in range(rng.randint(1, 3))]
    axis = rng.randrange(-len(shape), len(shape))
    shape[axis] = rng.choice([1, 31, 33, 64, 70, 128, 257])
    values = (
        np.random.default_rng(seed).standard_t(2, shape).astype(rng.choice(["<f4", ">f4", "f2"]))
    )
    values = rng.choice([values, np.asfortranarray(values), values[..., ::-1]])
    size = None if fmt.name == "hif4" else rng.choice([None, 1, 2, 3, 24, 128, 256, 10**30])
    options = {"rounding": "stochastic", "seed": seed} if seed % 2 else {}
    check_dequantize(check_blocks(tc.asarray(values), fmt, axis, size, **options))


@pytest.mark.parametrize("source", ["e4m3", "hif8", "e2m1", "e8m0", "tf32", "s8", "s32", "u64"])
def test_other_sources(source):
    fmt = tc.get_format(source)
    codes = np.random.default_rng(0).integers(0, 1 << fmt.bits, 128, np.uint64)
    x = tc.from_codes(codes & ~np.uint64(fmt.reserved_bits), fmt)
    for format in ("mxfp8", "mxint8", "nvfp4", "hif4"):
        check_blocks(x, format)


@pytest.mark.parametrize("fmt", BLOCK_FORMATS, ids=str)
def test_dequantize_on_any_codes(fmt, engine):
    rng, pick = np.random.default_rng(0), random.Random(fmt.name + engine)
    parts = {
        "elements": rng.choice(valid_codes(fmt.element), (6, 64)),
        "scales": rng.integers(0, 256, (6, 64 // fmt.block_size), np.uint8),
    }
    parts["scales"][:5, 0] = 0, 0x7F, 0x80, 254, 255
    if fmt.name == "hif4":
        parts["micro8"] = rng.integers(0, 1 << 8, (6, 1), np.uint8)
        parts["micro4"] = rng.integers(0, 1 << 16, (6, 1), np.uint16)
    blocks = tc.BlockArray(format=fmt, **parts)
    check_dequantize(blocks)
    destination = pick.choice(["fp64", "bf16", "fp16", "hif8"])
    check_dequantize(blocks, destination, rounding=pick.choice(list(tc.Rounding)), saturate=True)


@pytest.mark.parametrize(
    ("fmt", "shape"), [("mxfp8", (2, 320_000)), ("nvfp4", (300, 1024)), ("hif4", (300, 1024))]
)
def test_slabs_and_threads_give_the_fused_result(fmt, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    fused, across = tc.block_quantize(x, fmt), tc.block_quantize(x.T.copy(), fmt, axis=0)
    for name, part in fused.parts.items():
        assert np.array_equal(part.codes.T, across.parts[name].codes)
    assert np.array_equal(fused.dequantize().codes.T, across.dequantize().codes)
    ragged = tc.block_quantize(x[:, :-64].copy()[:, :-1], fmt, tensor_scale=fused.tensor_scale)
    assert np.array_equal(ragged.dequantize().codes[:, :-63], fused.dequantize().codes[:, :-128])


@pytest.mark.parametrize("fmt", ["mxfp8_e4m3", "mxint8", "nvfp4", "hif4"])
@pytest.mark.parametrize("shape", [(2, 128, 37), (64, 5, 33), (1, 70, 40)])
def test_many_blocks_side_by_side(fmt, shape, engine):
    axis, rng = int(np.argmax(shape)), np.random.default_rng(3)
    usual = (rng.standard_normal(shape) * 2.0 ** rng.integers(-6, 6, shape)).astype(np.float32)
    unusual = usual * np.float32(2.0**-120) ** rng.integers(0, 2, shape[-1]).astype(np.float32)
    unusual[0, 3, 5], unusual[-1, -1, -1] = np.nan, -np.inf
    for x in (usual, unusual, np.asfortranarray(usual), usual.astype(">f4")[..., ::-1]):
        across = tc.block_quantize(x, fmt, axis=axis, element_flags=True)
        along = tc.block_quantize(np.moveaxis(x, axis, -1).copy(), fmt, element_flags=True)
        assert across.flags == along.flags
        pairs = [(part.codes, along.parts[name].codes) for name, part in across.parts.items()]
        pairs += [(across.element_flags, along.element_flags)]
        pairs += [(across.dequantize().codes, along.dequantize().codes)]
        for ours, theirs in pairs:
            np.testing.assert_array_equal(
                np.moveaxis(ours, axis, -1) if ours.ndim else ours, theirs
            )


@pytest.mark.parametrize("size", [1, 24, 32])
def test_random_numbers_follow_the_elements_across_rows(size, engine):
    x = tc.asarray(np.random.default_rng(4).standard_normal((2 * size, 33)).astype(np.float32))
    check_blocks(x, "mxfp4", 0, size, rounding="stochastic", seed=9)
