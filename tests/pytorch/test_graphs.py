"""A traced, exported or compiled graph computes on new inputs what a plain call does."""

import io

import pytest

import tilecast as tc

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

E3M4 = tc.define_format("E3M4", exponent_bits=3, fraction_bits=4)


def sample(seed, rows=3):
    return torch.randn(rows, 40, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
@pytest.mark.parametrize("executor", ["host", "torch"])
def test_make_fx_freezes_nothing(mode, executor):
    def quantize(x):
        return tc.torch.fake_quantize(x, "nvfp4", executor=executor)

    graph = make_fx(quantize, tracing_mode=mode)(sample(0))
    assert torch.equal(
        graph(sample(1)), tc.block_quantize(sample(1), "nvfp4").dequantize().to_torch()
    )


def test_an_exported_model_can_be_saved_and_trained():
    model = torch.nn.Sequential(torch.nn.Linear(40, 4))
    tc.torch.quantize_linears(model, "hif4", tc.torch.FakeQuantize(E3M4, scaling="token"))
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, (sample(0),)), file)
    file.seek(0)
    results = []
    for module in (model, torch.export.load(file).module()):
        x = sample(1).requires_grad_()
        y = module(x)
        results.append((y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()))
    assert results[0] == results[1]


def compiled(function, **options):
    """With the operators of each graph that it needed."""
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    torch._dynamo.reset()
    graphs = []

    def record(graph, _):
        graphs.append({str(node.target) for node in graph.graph.nodes})
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=record, bw_compiler=lambda graph, _: make_boxed_func(graph))
    return torch.compile(function, fullgraph=True, backend=backend, **options), graphs


def test_one_full_graph_serves_every_seed_and_length():
    def loss(x, seed):
        y = tc.torch.fake_quantize(x, "mxfp4", rounding="stochastic", seed=seed)
        return tc.torch.fake_quantize(y, E3M4, scaling="token").square().sum()

    function, graphs = compiled(loss, dynamic=True)
    for rows in (3, 5):
        x, seed = sample(rows, rows).requires_grad_(), torch.tensor(rows)
        got, expected = function(x, seed), loss(x, rows)
        assert got == expected
        assert torch.equal(*(torch.autograd.grad(total, x)[0] for total in (got, expected)))
    assert len(graphs) == 1 and "tilecast.fake_quantize.default" in graphs[0]


def test_a_compiler_gets_none_of_the_executors_steps_to_rewrite():
    function, graphs = compiled(lambda x: tc.torch.fake_quantize(x, "int4:token", executor="torch"))
    assert torch.equal(function(sample(0)), tc.torch.fake_quantize(sample(0), "int4:token"))
    assert "tilecast.fake_quantize.default" in graphs[0]
    assert not any("bitwise" in name for name in graphs[0])
