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


@pytest.mark.parametrize(
    "family, implementation, is_transposed",
    [
        ("gpt2", "eager", True),
        ("mixtral", "eager", False),
        ("mixtral", "grouped_mm", False),
        ("mixtral", "batched_mm", False),
        ("gpt_oss", "grouped_mm", True),
        ("llama4_text", "eager", True),
    ],
)
def test_conv1d_and_fused_experts(family, implementation, is_transposed):
    pytest.importorskip("transformers")
    from support.tiny_models import build, run

    model = build(family).float()
    model.set_experts_implementation(implementation)
    plain, by_hand, names = run(model), copy.deepcopy(model), list(model.state_dict())
    pattern = "*.c_*" if family == "gpt2" else "*.experts"
    layers = tc.torch.quantize_linears(model, "int4:channel", include=pattern)
    for name, weights in by_hand.named_parameters():
        if name.rpartition(".")[0] in layers and not name.endswith("bias"):
            for matrix in weights.data.view(-1, *weights.shape[-2:]):
                axis = int(is_transposed)
                matrix.copy_(tc.torch.fake_quantize(matrix, "int4:channel", axis=axis))
    assert torch.allclose(run(model), run(by_hand), atol=1e-5)
    assert not torch.allclose(run(model), plain, atol=1e-4)
    assert list(model.state_dict()) == names
    model(torch.tensor([[1, 2]])).logits.sum().backward()
    assert all(x.grad.any() for x in model.get_submodule(layers[0]).parameters())
    assert torch.equal(run(pickle.loads(pickle.dumps(model))), run(model))

    widths = set()
    spy = nn.Identity()
    spy.register_forward_hook(lambda _, inputs, output: widths.add(output.shape[-1]))
    tc.torch.quantize_linears(model, None, spy, include=pattern)
    run(model)
    assert widths == {64, 256 if family == "gpt2" else 128}  # both products' inputs
    tc.torch.quantize_linears(model, None)
    assert torch.equal(run(model), plain)


def test_experts_that_multiply_in_an_unknown_way_are_not_passed_over():
    class OwnExperts(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(2, 4, 4))

        def forward(self, x):
            return torch.einsum("eoi,ti->to", self.weight, x)

    tc.torch.quantize_linears(model := OwnExperts(), "int8")
    with pytest.raises(tc.Error, match="cannot be quantized"):
        model(torch.ones(1, 4))
