import copy
import pickle

import pytest

import tilecast as tc

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(40, 8), nn.ReLU(), nn.Linear(8, 3, bias=False))


def test_weights_and_activations_are_quantized_in_each_call(model):
    per_token = tc.torch.FakeQuantize("int8", scaling="token")
    assert tc.torch.quantize_linears(model, "mxfp4", per_token) == ["0", "2"]
    layer, x = model[0], torch.randn(5, 40)
    for _ in range(2):
        weight = tc.block_quantize(layer.weight, "mxfp4").dequantize().to_torch()
        inputs = tc.torch.fake_quantize(x, "int8", scaling="token")
        assert torch.equal(layer(x), nn.functional.linear(inputs, weight, layer.bias))
        (gradient,) = torch.autograd.grad(layer(x).sum(), layer.weight)
        assert torch.allclose(gradient, inputs.sum(0).expand(8, 40), atol=1e-5)
        layer.weight.data -= gradient


def test_parameters_stay_and_none_gives_the_plain_layers_back(model):
    x, before = torch.randn(5, 40), dict(model.named_parameters())
    plain = model(x)
    tc.torch.quantize_linears(model, "e2m1")
    tc.torch.quantize_linears(model, "hif4")
    assert list(model.state_dict()) == list(before)
    assert all(before[name] is parameter for name, parameter in model.named_parameters())
    assert not torch.equal(model(x), plain)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(x), model(x))
        tc.torch.quantize_linears(twin, None)
        assert type(twin[0]) is nn.Linear and torch.equal(twin(x), plain)


@pytest.mark.parametrize("quantizer", [str, tc.torch.FakeQuantize])
def test_integers_get_scales_unless_they_are_declined(model, quantizer):
    x = torch.randn(5, 40) / 100
    plain = model(x)
    tc.torch.quantize_linears(model, quantizer("int8"), quantizer("int8"))
    assert (model(x) - plain).norm() < plain.norm() / 20
    tc.torch.quantize_linears(model, quantizer("int8:none"))
    assert not model(x).any()


def test_patterns(model):
    assert tc.torch.quantize_linears(model, "hif8", exclude="0.weight") == ["2"]
    assert type(model[0]) is nn.Linear
    with pytest.raises(tc.Error, match="no linear layer matches 'head'"):
        tc.torch.quantize_linears(model, "hif8", include="0", exclude="head")
    outer = nn.ModuleDict({"body": model, "head": nn.Linear(3, 3)})
    assert tc.torch.quantize_linears(outer, "hif8", exclude="body") == ["head"]
    with pytest.raises(tc.Error, match="no linear layer matches '1'"):
        tc.torch.quantize_linears(model, "hif8", include="1")
    with pytest.raises(tc.Error, match="no linear layer is left"):
        tc.torch.quantize_linears(model, "hif8", exclude="*")


def test_a_transformer_does_not_slip_past_it_in_inference():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1)
    with pytest.raises(tc.Error, match="out_proj' cannot be quantized"):
        tc.torch.quantize_linears(encoder, "mxfp4")
    names = tc.torch.quantize_linears(encoder, "mxfp4", exclude="*.self_attn")
    assert names == ["layers.0.linear1", "layers.0.linear2"]
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False] * 3, [False, False, True]])
    with torch.no_grad():
        results = [encoder.train(on)(x, src_key_padding_mask=padding) for on in (True, False)]
    assert torch.allclose(*results, atol=1e-5)


def test_stochastic_rounding_draws_from_torchs_generator():
    x = torch.full((200,), 1.25)
    torch.manual_seed(1)
    quantize = tc.torch.FakeQuantize("e2m1", rounding="stochastic")
    first, second = quantize(x), quantize(x)
    torch.manual_seed(1)
    assert torch.equal(quantize(x), first) and not torch.equal(first, second)
    assert set(first.tolist()) == {1, 1.5}


def test_bad_options_are_refused_before_the_model_changes(model):
    with pytest.raises(tc.Error, match="unknown type"):
        tc.torch.quantize_linears(model, "hif8", "fp9")
    assert type(model[0]) is nn.Linear
    with pytest.raises(tc.Error, match="zero_point does not apply"):
        tc.torch.FakeQuantize("int8", zero_point=True)
    with pytest.raises(tc.Error, match="must be a torch"):
        tc.torch.quantize_linears(model.state_dict(), "hif8")
    with pytest.raises(tc.Error, match="has no torch"):
        tc.torch.quantize_linears(nn.ReLU(), "hif8")
