"""Block formats against torchao on real weights, against gfloat, and against HiF4's recipe."""

import gfloat
import gfloat.formats
import ml_dtypes
import numpy as np
import pytest
from support.shared import model_file

import tilecast as tc

TENSORS = ("model.layers.0.self_attn.k_proj.weight", "model.layers.29.self_attn.v_proj.weight")
MX = ("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e3m2", "mxfp6_e2m3", "mxfp4")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module", params=["model", "fp32"])
def weights(request, torch):
    if request.param == "fp32":
        values = np.random.default_rng(0).standard_t(3, (64, 576)) / 50
        return torch.from_numpy(values.astype(np.float32))
    path = model_file()
    return torch.cat([tc.load(path, tensor=name)[:48].to_torch() for name in TENSORS])


@pytest.fixture(scope="module")
def mx(torch):
    return pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")


@pytest.fixture(scope="module")
def nv(torch):
    return pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")


def bytes_of(tensor):
    import torch

    return tensor.contiguous().view(torch.uint8).numpy().tobytes()


def to_mx(mx, x, format, rule="floor"):
    import torch

    dtypes = (torch.float8_e4m3fn, torch.float8_e5m2, "fp6_e3m2", "fp6_e2m3")
    dtype = dict(zip(MX, (*dtypes, torch.float4_e2m1fn_x2), strict=True))[format]
    scales, elements = mx.to_mx(x, dtype, 32, mx.ScaleCalculationMode(rule))
    return scales, elements, mx.to_dtype(elements, scales, dtype, 32, torch.float32)


@pytest.mark.parametrize("rule", ["floor", "ceil", "even", "rceil"])
@pytest.mark.parametrize("format", MX)
def test_mx_has_torchaos_bytes(format, rule, weights, mx):
    scales, elements, values = to_mx(mx, weights, format, rule)
    blocks = tc.block_quantize(weights, format, scale_rule=rule)
    assert blocks.scales.tobytes() == bytes_of(scales)
    assert blocks.elements.tobytes() == bytes_of(elements)
    assert blocks.dequantize().tobytes() == bytes_of(values)


@pytest.mark.parametrize("two_levels", [True, False])
def test_nvfp4_has_torchaos_bytes(two_levels, weights, nv, torch):
    scale = nv.per_tensor_amax_to_scale(weights.abs().max()) if two_levels else None
    theirs = nv.NVFP4Tensor.to_nvfp4(weights, per_tensor_scale=scale)
    ours = tc.block_quantize(weights, "nvfp4", tensor_scale=None if two_levels else 1)
    assert ours.tensor_scale.item() == (scale.item() if two_levels else 1)
    assert ours.scales.tobytes() == bytes_of(theirs.scale)
    assert ours.elements.tobytes() == bytes_of(theirs.qdata)
    assert ours.dequantize().tobytes() == bytes_of(theirs.dequantize(torch.float32))


def test_the_documented_differences_from_torchao(mx, nv, torch):
    def both(value, rule="floor"):
        x = torch.full((1, 32), value)
        ours = tc.block_quantize(x, "mxfp8", scale_rule=rule)
        scales, _, values = to_mx(mx, x, "mxfp8_e4m3", rule)
        return ours.scales.codes.item(), bytes_of(scales)[0], np.asarray(ours)[0, 0], values[0, 0]

    assert both(np.inf)[:2] == (0xFF, 247)
    assert both(2.0**-120) == (0, 0, 2.0**-120, 2.0**-121)
    assert both(448 * 2.0**-20 * (1 + 2.0**-22), "rceil")[:2] == (108, 107)
    zeros = torch.zeros(1, 16)
    scale = nv.per_tensor_amax_to_scale(zeros.max())
    assert nv.NVFP4Tensor.to_nvfp4(zeros, per_tensor_scale=scale).dequantize().isnan().all()
    assert not np.asarray(tc.block_quantize(zeros, "nvfp4")).any()


@pytest.mark.parametrize("format", [*MX, "mxint8"])
def test_mx_has_gfloats_values(format):
    info = getattr(gfloat.formats, f"format_info_{format.replace('mxfp4', 'mxfp4_e2m1')}")
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, (12, 32)) * 2.0 ** rng.integers(-100, 100, (12, 1))
    x[0], x[1] = np.linspace(-1.999, 1.999, 32), np.arange(32) * 1.25
    expected = [gfloat.quantize_block(info, row, gfloat.compute_scale_amax) for row in x]
    assert np.array_equal(np.asarray(tc.block_quantize(x, format), np.float64), expected)


def bf16(values):
    return np.float32(values).astype(ml_dtypes.bfloat16).astype(np.float32)


@pytest.mark.parametrize("rule", ["reference", "pto"])
def test_hif4_follows_its_recipe_in_host_floats(rule):
    rng = np.random.default_rng(0)
    x = np.float32(rng.standard_t(4, (2000, 64)) * 2.0 ** rng.integers(-52, 20, (2000, 1)))
    x, register = (bf16(x), bf16) if rule == "pto" else (x, np.float32)

    def largest(values, size):
        return np.abs(values).reshape(len(x), -1, size).max(axis=2).repeat(size, axis=1)

    fraction, exponent = np.frexp(bf16(largest(x, 64) * bf16(1 / 7)).clip(2.0**-48, 49152))
    scale = np.ldexp(np.rint(fraction * 8) / 8, exponent)
    scaled = register(x * bf16(1 / scale)).astype(np.float64)
    factor = np.where(largest(scaled, 8) >= 4, 2, 1)
    factor *= np.where(largest(scaled, 4) / factor >= 2, 2, 1)
    quarters = 4 * np.abs(scaled) / factor
    codes = np.minimum(np.rint(quarters) if rule == "pto" else np.floor(quarters + 0.5), 7)

    blocks = tc.block_quantize(x, "hif4", scale_rule=rule)
    assert np.array_equal(np.asarray(blocks.scales), scale[:, :1])
    assert np.array_equal(np.asarray(blocks), np.copysign(codes / 4, x) * scale * factor)
