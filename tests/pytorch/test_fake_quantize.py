import numpy as np
import pytest

import tilecast as tc

torch = pytest.importorskip("torch")
E3M4 = tc.define_format("E3M4", exponent_bits=3, fraction_bits=4)


def sample(dtype=torch.float32):
    return (torch.randn(70, 6, generator=torch.Generator().manual_seed(0)) * 9).to(dtype).T


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("format", ["hif8", "s4", E3M4, "mxfp4", "nvfp4", "hif4"], ids=str)
def test_values_and_straight_through_gradient(format, dtype):
    x = sample(dtype).requires_grad_()
    y = tc.torch.fake_quantize(x, format)
    if format in ("mxfp4", "nvfp4", "hif4"):
        expected = tc.block_quantize(x, format).dequantize(dtype)
    else:
        expected = tc.convert(tc.convert(x, format, rounding="rne", saturate=True), dtype)
    assert y.dtype == dtype
    assert tc.asarray(y).tobytes() == expected.tobytes()
    y.mul_(3).sum().backward()
    assert (x.grad == 3).all()


def test_clamps_and_keeps_nan():
    x = torch.tensor([1e9, -torch.inf, torch.nan, -0.0])
    assert str(tc.torch.fake_quantize(x, "e4m3").tolist()) == "[448.0, -448.0, nan, -0.0]"
    assert tc.torch.fake_quantize(x, "e5m2", saturate=False)[0] == torch.inf
    assert tc.torch.fake_quantize(torch.tensor(1.3), "e4m3").item() == 1.25


def test_options_reach_the_blocks():
    options = {"axis": 0, "block_size": 4, "scale_rule": "ceil", "rounding": "sr", "seed": 1}
    y = tc.torch.fake_quantize(sample(), "nvfp4", tensor_scale=torch.tensor(0.5), **options)
    assert np.array_equal(y, tc.block_quantize(sample(), "nvfp4", tensor_scale=0.5, **options))


def test_a_layer_learns_through_it():
    x, weight = sample().T / 9, torch.zeros(6, 3, requires_grad=True)
    target = x @ torch.tensor([[1.0, -2.0, 0.5]] * 6)
    for _ in range(60):
        loss = (x @ tc.torch.fake_quantize(weight, "mxfp8", axis=0) - target).square().mean()
        weight.data -= torch.autograd.grad(loss, weight)[0]
    assert loss == 0


def test_function_transforms():
    def total(x):
        return tc.torch.fake_quantize(x, "e2m1").square().sum()

    assert torch.func.grad(total)(torch.tensor([2.2, -0.6])).tolist() == [4, -1]
    each = torch.vmap(torch.func.grad(total))(torch.tensor([[2.2, -0.6], [0.9, 9]]))
    assert each.tolist() == [[4, -1], [2, 12]]


def test_vmap_gives_each_sample_its_own_axes_and_tensor_scale():
    def quantize(x):
        return tc.torch.fake_quantize(x, "nvfp4", axis=0)

    x = sample()
    assert torch.equal(torch.vmap(quantize, 1)(x), torch.stack([quantize(row) for row in x.T]))


def test_a_meta_tensor_keeps_its_shape():
    y = tc.torch.fake_quantize(sample(torch.bfloat16).to("meta"), "mxfp4")
    assert (y.is_meta, y.shape, y.dtype) == (True, (6, 70), torch.bfloat16)


@pytest.mark.parametrize("rounding", [None, "hybrid"])
def test_hif8_as_the_device_rounds_it(rounding):
    x, options = sample().bfloat16().float(), {"rounding": rounding, "profile": "ascend"}
    y = tc.torch.fake_quantize(x, "hif8", **options)
    assert np.array_equal(y, tc.convert(x, "hif8", saturate=True, **options).to_numpy())
    assert not torch.equal(y, tc.torch.fake_quantize(x, "hif8"))


@pytest.mark.parametrize(
    ("x", "format", "options", "message"),
    [
        (np.ones(2), "e4m3", {}, "tensor, not ndarray"),
        (torch.ones(2, dtype=torch.int32), "e4m3", {}, "not torch.int32"),
        (torch.ones(2), "e4m3", {"block_size": 8}, "goes with the scaling group, tile or block"),
        (torch.ones(2), "mxfp4", {"saturate": False}, "always saturate"),
        (torch.ones(2), "mxfp4", {"saturate": "yes"}, "True or False"),
        (torch.ones(2), "mxfp4", {"profile": "ascend"}, "profile does not apply"),
        (torch.ones(2), "e4m3", {"axis": np.arange(2)}, "axis does not apply"),
        (torch.ones(2), "fp9", {}, "unknown type"),
    ],
)
def test_refuses(x, format, options, message):
    with pytest.raises(tc.Error, match=message):
        tc.torch.fake_quantize(x, format, **options)
