"""What block_quantize promises, and BlockArray."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import tilecast as tc

NAMES = [fmt.name for fmt in tc.BLOCK_FORMATS]
X = np.random.default_rng(0).standard_normal((3, 128), np.float32)


def test_an_mx_block_by_hand():
    blocks = tc.block_quantize([14.0, -5.0, 1.5, 0.4, -0.0], "mxfp4", element_flags=True)
    assert blocks.scales.tolist() == [2]
    assert blocks.elements.tobytes() == bytes([0xC7, 0x02, 0x08])
    assert blocks.dequantize().tolist() == [12, -4, 2, 0, 0]
    assert [str(tc.Flags(f)) for f in blocks.element_flags] == ["OF+NX", "NX", "NX", "NX", "none"]


@pytest.mark.parametrize(
    ("rule", "scales"),
    [
        ("floor", [1, 1, 1, 1, 1]),
        ("even", [1, 1, 1, 1, 2]),
        ("rceil", [1, 1, 1, 2, 2]),
        ("ascend", [1, 1, 1, 2, 2]),
        ("ceil", [1, 2, 2, 2, 2]),
    ],
)
def test_scale_rules_by_hand(rule, scales):
    blocks = tc.block_quantize([4, 4.5, 6, 6.5, 7], "mxfp4", block_size=1, scale_rule=rule)
    assert blocks.scales.tolist() == scales


@pytest.mark.parametrize("format", NAMES)
def test_zero_nan_and_infinite_blocks(format):
    x = np.float32([[0, -0.0], [1, np.nan], [1, -np.inf], [1, 0.5]])
    blocks = tc.block_quantize(x, format, element_flags=True)
    nan = blocks.scales.format.canonical_nan
    assert blocks.scales.codes[:3, 0].tolist() == [8 if format == "nvfp4" else 0, nan, nan]
    assert not blocks.elements.codes[1:3].any()
    assert blocks.element_flags[:3].tolist() == [[0, 0], [tc.Flags.NV] * 2, [tc.Flags.NV] * 2]
    values = np.asarray(blocks)
    assert np.signbit(values[0]).tolist() == [False, format != "mxint8"]
    assert not values[0].any()
    assert np.isnan(values[1:3]).all()
    assert np.isnan(blocks.dequantize("fp16", saturate=True).to_numpy()[1:3]).all()
    assert np.allclose(values[3], x[3], rtol=0.1)


@pytest.mark.parametrize("format", NAMES)
@pytest.mark.parametrize(("shape", "axis"), [((0,), 0), ((0, 64), 1), ((3, 0), 1), ((70, 0), 0)])
def test_empty_arrays(format, shape, axis):
    blocks = tc.block_quantize(np.zeros(shape, np.float32), format, axis=axis)
    assert blocks.dequantize().shape == shape
    assert blocks.scales.size == blocks.flags == 0


@pytest.mark.parametrize("format", NAMES)
def test_is_rebuilt_from_its_parts_or_their_codes(format):
    blocks = tc.block_quantize(X.T, format, axis=0)
    codes = {name: part.codes for name, part in blocks.parts.items()}
    number = {name: part.item() for name, part in blocks.parts.items() if not part.ndim}
    for parts in (blocks.parts, codes, codes | number, pickle.loads(pickle.dumps(blocks)).parts):
        rebuilt = tc.BlockArray(format=format, axis=0, **parts)
        assert rebuilt.dequantize().tobytes() == blocks.dequantize().tobytes()
    assert blocks.nbytes == sum(len(part.tobytes()) for part in blocks.parts.values())


@pytest.mark.parametrize(
    ("dtype", "half_step"), [(np.float16, 2.0**-11), (ml_dtypes.bfloat16, 2.0**-8)]
)
def test_numpy_gets_values_that_were_rounded_once(dtype, half_step):
    """Each product lies so close to a tie of `dtype` that FP32 rounds it to the tie."""
    for tie in 1.5 + half_step * np.arange(1, 12, 2):
        blocks = tc.BlockArray(np.uint8([3]), np.uint8([0x38]), "nvfp4", tensor_scale=tie / 1.5)
        assert np.asarray(blocks, dtype).tobytes() == blocks.dequantize(dtype).tobytes()


def test_bits_per_element():
    bits = [tc.block_quantize(X, format).bits_per_element for format in NAMES]
    assert bits == [8.25, 8.25, 6.25, 6.25, 4.25, 4.25, 8.25, 4.5 + 32 / X.size, 4.5]


def test_nvfp4_rows_under_a_given_tensor_scale_equal_the_whole():
    whole = tc.block_quantize(X, "nvfp4")
    rows = [tc.block_quantize(row, "nvfp4", tensor_scale=whole.tensor_scale) for row in X]
    assert b"".join(row.dequantize().tobytes() for row in rows) == whole.dequantize().tobytes()


def test_the_tensor_scale_sees_finite_values_beside_a_nan():
    assert tc.block_quantize([[2688, np.nan], [1, 1]], "nvfp4").tensor_scale.item() == 1


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("e4m3", {}, "not a block format; use one of mxfp8_e4m3"),
        ("mxfp4", {"axis": 2}, "axis must be a whole number from -2 to 1"),
        ("mxfp4", {"block_size": 0}, "block_size must be a whole number from 1 up"),
        ("mxfp4", {"block_size": 32.0}, "block_size must be"),
        ("hif4", {"block_size": 32}, "always 64"),
        ("mxfp4", {"scale_rule": "pto"}, "use floor, ceil, even, rceil, ascend"),
        ("mxfp4", {"rounding": "hybrid"}, "no HYBRID rounding"),
        ("mxfp4", {"rounding": "stochastic"}, "needs a seed"),
        ("mxfp4", {"tensor_scale": 1}, "only nvfp4"),
        ("nvfp4", {"tensor_scale": 0}, r"from 2\*\*-120"),
        ("nvfp4", {"tensor_scale": np.nan}, "not nan"),
        ("nvfp4", {"tensor_scale": [1, 2]}, "one FP32 number"),
        ("mxfp4", {"element_flags": "no"}, "True or False"),
    ],
)
def test_block_quantize_refuses(format, options, message):
    with pytest.raises(tc.Error, match=message):
        tc.block_quantize(X, format, **options)


def test_other_misuse_is_refused():
    b = tc.block_quantize(X, "mxfp4")
    for misuse, message in [
        (lambda: tc.block_quantize(1.0, "mxfp4"), "0-d"),
        (lambda: tc.convert(X, "MXFP4"), "Make it with tilecast.block_quantize"),
        (lambda: tc.convert(X, b.format), "Make it with tilecast.block_quantize"),
        (lambda: b.dequantize("s8"), "a float type"),
        (b.scale_words, "only hif4"),
        (lambda: tc.BlockArray(b.elements, b.scales, "mxfp4", axis=0), r"need \(1, 128\)"),
        (lambda: tc.BlockArray(b.elements, b.scales, "mxfp8"), "must hold E4M3"),
        (lambda: tc.BlockArray(b.elements, b.scales, "mxfp4", micro8=0), "has no micro8"),
        (lambda: tc.BlockArray(b.elements, b.scales, "hif4"), "needs micro8"),
        (lambda: tc.BlockArray(b.elements.codes + 16, b.scales, "mxfp4"), "too wide"),
    ]:
        with pytest.raises(tc.Error, match=message):
            misuse()
    assert tc.convert(X, "hif4x2").format.name == "HiF4X2"


def test_an_infinity_in_fp64_does_not_decide_the_tensor_scale():
    x = np.array([np.inf, 448.0 * 6 * 4, *[1] * 14])
    assert tc.block_quantize(x, "nvfp4").tensor_scale.item() == 4
