"""Goldens in torch. The same golden in FP64 stands for a right kernel, since it errs otherwise."""

import numpy as np
import pytest

import tilecast as tc

torch = pytest.importorskip("torch")
F = torch.nn.functional
fake_quantize = pytest.importorskip("tilecast.torch").fake_quantize


def draw(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


X, W = draw(24, 64), draw(64, 64, seed=1) / 8
ROWS = torch.tensor([3, 1, 3, 20, 7])


def words(text):
    return text.split()


def heads(x):
    return x.view(1, 24, 2, 32).transpose(1, 2)


def in_place(x, w):
    y = torch.zeros_like(x)
    y[:, ::2] = x[:, :32] * 3.3
    y.T[1::2].add_(w[:32, :24], alpha=0.3).sigmoid_()
    y[ROWS[1:]] *= 1.1
    y[0].addcmul_(x[1], x[2])
    torch.mul(x[5], x[6], out=y[5])
    return y


def loop(x, w):
    total = torch.zeros_like(x)
    for k in range(0, 64, 16):
        total += x[:, k : k + 16] @ w[k : k + 16]
    return total


def experts(x, w):
    y = torch.zeros_like(x)
    for row, expert in enumerate((x @ w).argmax(-1).tolist()):
        y[row] = x[row] * w[expert]
    return y


def complex_rope(x, w):
    turns = torch.polar(torch.ones_like(w[:, :32]), w[:, :32] * 9)[torch.arange(24)]
    return torch.view_as_real(torch.view_as_complex(x.view(24, 32, 2)) * turns).flatten(1)


def backward(x, w):
    x = x.detach().requires_grad_()
    F.silu(F.layer_norm(x @ w, (64,))).softmax(-1).backward(w[:24])
    return x.grad


GOLDENS = {
    **{
        name: lambda x, w, name=name: getattr(torch, name)(x)
        for name in [
            "exp",
            "exp2",
            "expm1",
            "sin",
            "cos",
            "tan",
            "tanh",
            "sinh",
            "cosh",
            "erf",
            "erfc",
            "atan",
            "asinh",
            "sigmoid",
            "reciprocal",
            "square",
        ]
    },
    **{
        name: lambda x, w, name=name: getattr(torch, name)(x.abs() + 0.1)
        for name in ["log", "log2", "log10", "log1p", "sqrt", "rsqrt"]
    },
    **{
        name: lambda x, w, name=name: getattr(F, name)(x @ w)
        for name in [
            "relu",
            "relu6",
            "gelu",
            "silu",
            "mish",
            "elu",
            "selu",
            "leaky_relu",
            "softplus",
            "logsigmoid",
            "hardtanh",
            "hardswish",
            "hardsigmoid",
            "softsign",
            "glu",
            "normalize",
        ]
    },
    **{
        name: lambda x, w, name=name: getattr(torch, name)(x * 1.1, -1)
        for name in [
            "sum",
            "mean",
            "var",
            "std",
            "amax",
            "amin",
            "cumsum",
            "softmax",
            "log_softmax",
            "logsumexp",
        ]
    },
    "gelu by tanh": lambda x, w: F.gelu(x, approximate="tanh"),
    "powers": lambda x, w: x**3 + x.abs() ** 1.7 + 2**x + 10 ** (x / 8) + x.abs() ** w[:24],
    "numbers first": lambda x, w: (1 - x) * (2 / (3 + x * x)),
    "layer_norm": lambda x, w: F.layer_norm(x, (64,), w[0], w[1]),
    "rms_norm": lambda x, w: F.rms_norm(x, (64,), w[0], 1e-6),
    "group_norm": lambda x, w: F.group_norm(x.view(6, 4, 64), 2, w[0, :4], w[1, :4]),
    "batch_norm": lambda x, w: F.batch_norm(x, w[0], w[1].abs() + 1, w[2], w[3]),
    "norms": lambda x, w: x.norm(dim=-1) + x.norm(1, -1) + x.norm(torch.inf, -1) + x.norm(),
    "var_mean": lambda x, w: torch.stack(torch.var_mean(x, 0, correction=0)),
    "prod": lambda x, w: (x[:, :4] * 1.1).prod(-1),
    "linear": lambda x, w: F.linear(x, w, w[0]),
    "addmm": lambda x, w: torch.addmm(x, x, w, beta=0.5, alpha=1.3),
    "vectors": lambda x, w: x @ w[0] + x[0] @ w[1] + torch.outer(x[0], w[0]).sum(),
    "einsum": lambda x, w: torch.einsum("bhd,hdk->bk", x.view(24, 2, 32), w.view(2, 32, 64)),
    "conv": lambda x, w: F.conv1d(x[None], w[:24, None, :4], w[0, :24], padding=3, groups=24),
    "attention": lambda x, w: F.scaled_dot_product_attention(*[heads(x)] * 3, is_causal=True),
    "attention with a mask": lambda x, w: F.scaled_dot_product_attention(
        heads(x), heads(x @ w), heads(x), attn_mask=w[:24, :24] > -0.1
    ),
    "attention in 3 axes": lambda x, w: F.scaled_dot_product_attention(*[heads(x)[0]] * 3),
    "masks": lambda x, w: (x @ x.T / 64).masked_fill(w[:24, :24] > 0.1, -torch.inf).softmax(-1),
    "cross_entropy": lambda x, w: F.cross_entropy(x[:5], ROWS, reduction="none"),
    "mse_loss": lambda x, w: F.mse_loss(x, w[:24]),
    "where": lambda x, w: torch.where(x > 0, x * 1.1, 0.3).clamp(w[0], w[0] + 1),
    "lerp": lambda x, w: torch.lerp(x, w[:24], 0.3),
    "logaddexp": lambda x, w: torch.logaddexp(x, w[:24]),
    "nan_to_num": lambda x, w: x.log().nan_to_num(),
    "infinities": lambda x, w: torch.cat([x.log(), 1 / x.relu(), x.exp()]),
    "remainder": lambda x, w: (x * 7.1) % 2 + torch.fmod(x * 7.1, 2) + (x * 3.3) // 2 + x.frac(),
    "copysign": lambda x, w: torch.copysign(x * 1.1, w[:24]) + x.sign(),
    "frexp": lambda x, w: torch.ldexp(x * 1.1, torch.frexp(w[:24]).exponent),
    "top-k": lambda x, w: (x @ w).topk(4).values,
    "sort": lambda x, w: (x @ w).sort(0).values + (x @ w).max(0).values,
    "gathers": lambda x, w: (x @ w)[ROWS].index_select(1, ROWS).gather(1, ROWS[None] % 5),
    "scatters": lambda x, w: (x * 1.1).index_add(0, ROWS, w[:5]).scatter(1, ROWS[None, 1:], 2.0),
    "index_fill": lambda x, w: (x * 1.1).index_fill(0, ROWS, 2.0),
    "scatter_reduce": lambda x, w: x.scatter_reduce(1, ROWS[None], w[:1, :5] * 1.1, "sum"),
    "moves": lambda x, w: F.pad((x @ w).flip(0).roll(3, 1).tril(9).repeat(2, 1), (1, 2), value=3),
    "repeats": lambda x, w: (x @ w).repeat_interleave(2, 1).unfold(1, 4, 2)[x[:, 0] > 0],
    "in place": in_place,
    "loop": loop,
    "complex": complex_rope,
    "backward": backward,
    "experts": experts,
    "branch": lambda x, w: x.exp() if (x @ w).max() > 0 else x,
}


def nudged(right, size):
    """The largest finite element is off by this share of itself."""
    wrong = right.clone().reshape(-1)
    wrong[wrong.abs().nan_to_num(0, 0).clamp_max(1e30).argmax()] *= 1 - size
    return wrong.view(right.shape)


@pytest.mark.parametrize("name", GOLDENS)
def test_a_right_result_passes_and_one_small_error_fails(name):
    golden = GOLDENS[name]
    expected, right = tc.golden.expect(golden, (X, W)), golden(X.double(), W.double()).float()
    for dump in (right, golden(X, W)):
        assert (verdict := expected.judge(dump)).status == "pass", verdict
    assert expected.judge(nudged(right, 2e-4)).status == "fail"


@pytest.mark.sweep(every=5)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", [name for name in GOLDENS if name not in ("complex", "prod")])
def test_a_golden_in_16_bits_never_fails_its_own_result(name, dtype):
    inputs = X.to(dtype), W.to(dtype)
    verdict = tc.golden.expect(GOLDENS[name], inputs).judge(GOLDENS[name](*inputs))
    assert verdict.status == "pass", verdict


@pytest.mark.parametrize(
    "name",
    [
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
        "float8_e4m3fnuz",
        "float8_e5m2fnuz",
        "float8_e8m0fnu",
        "int8",
        "uint8",
        "int16",
        "int32",
        "int64",
        "bool",
    ],
)
def test_a_cast_to_each_type_is_judged_to_one_step(name):
    if not hasattr(torch, name):
        pytest.skip(f"this torch has no {name}")

    def golden(x):
        return (x.abs() * 17.3 * (x > -1)).to(getattr(torch, name))

    expected, dump = tc.golden.expect(golden, (X,)), golden(X)
    assert expected.judge(dump).status == "pass"
    assert expected.resolution == {"output": 1}
    dump.view(torch.uint8)[2, 0] ^= 1
    assert [x.index for x in expected.judge(dump).outputs["output"].first] == [(2, 0)]


def test_integer_arithmetic_must_be_equal():
    def golden(a, b):
        return ((a.int() @ b.int()) >> 2 ^ 5) % 1000 + a.cumsum(1) * 2**54

    a, b = (X * 40).to(torch.int8), (W * 300).to(torch.int8)
    expected, dump = tc.golden.expect(golden, (a, b)), golden(a, b)
    assert expected.judge(dump).status == "pass"
    dump[3, 4] += 1
    assert expected.judge(dump).outputs["output"].mismatches == 1


def test_rounding_by_hand_on_the_bits_is_followed():
    def golden(x):
        bits = (x * 1.1).view(torch.int32)
        return ((bits + 0x8000) & -0x10000).view(torch.float32).to(torch.bfloat16)

    expected = tc.golden.expect(golden, (X,))
    assert expected.judge(golden(X)).status == "pass"
    assert expected.judge(tc.convert(X * 1.1, "bf16", rounding="rtz")).status == "fail"


def write_cache(tensors):
    tensors["cache"][ROWS[1:]] = (tensors["x"][:4] * tensors["scale"]).bfloat16()
    tensors["scratch"][:] = 1
    tensors["out"] = tensors["cache"].float().sum(0)


def test_the_outputs_of_a_golden_that_returns_nothing_are_what_it_wrote():
    tensors = {"x": X, "scale": 1.1, "cache": X.bfloat16(), "scratch": X * 0, "out": X[0] * 0}
    expected = tc.golden.expect(write_cache, (tensors,))
    assert expected.outputs == ("cache", "scratch", "out")
    assert torch.equal(tensors["cache"], X.bfloat16())
    assert not tensors["out"].any()

    write_cache(tensors)
    verdict = expected.judge({name: tensors[name] for name in ("cache", "out", "x")})
    assert (verdict.status, verdict.not_dumped) == ("pass", ("scratch",))
    assert "for lack of a dump: scratch" in str(verdict)

    tensors["cache"].view(torch.int16)[0, 0] ^= 1
    verdict = expected.judge({"cache": tensors["cache"]})
    assert verdict.status == "fail"
    assert "changed 1 element that the golden leaves alone" in str(verdict)


def gate(x, w):
    indices = x.topk(2).indices
    return w.gather(1, indices) * 1.1, indices.int()


@pytest.mark.parametrize(
    ("row", "status"),
    [
        ([0, 1], "pass"),
        ([0, 3], "pass"),
        ([0, 2], "fail"),
        ([0, 0], "fail"),
        ([1, 3], "fail"),
        ([0, 99], "fail"),
    ],
)
def test_top_k_may_take_either_of_a_tie_and_later_steps_follow_the_dump(row, status):
    x, w, indices = torch.tensor([[5.0, 3, 1, 3]]), W[:1, :4], torch.tensor([row])
    weights = w.gather(1, indices % 4) * 1.1
    assert tc.golden.expect(gate, (x, w)).judge((weights, indices.int())).status == status


def test_a_tie_that_is_not_dumped_never_fails_the_other_choice():
    x, w = torch.tensor([[5.0, 3, 1, 3, 3], [1, 2, 3, 4, 5]]), W[:2, :5]
    expected = tc.golden.expect(lambda x, w: gate(x, w)[0], (x, w))

    def status(*rows):
        return expected.judge(w.gather(1, torch.tensor(rows)) * 1.1).status

    assert {status([0, tied], [4, 3]) for tied in (1, 3, 4)} == {"pass", "unsure"}
    assert status([0, 1], [4, 2]) == "fail"


@pytest.mark.parametrize(
    ("golden", "said"),
    [
        (lambda x: x / x.abs().max().item(), "takes values out of the record"),
        (lambda x: torch.from_numpy(np.exp(x.numpy())), "takes values out of the record"),
        (lambda x: torch.tensor([sum(row) for row in x.tolist()]), "takes values out"),
        (lambda x: x.cummax(1).values, "has no rule"),
        (lambda x: torch.fft.rfft(x).abs(), "cannot be recorded"),
        (lambda x: (x + 3e7) - 3e7, "nearly any result"),
        (lambda x: x * torch.from_numpy(np.cos(np.arange(64.0))).float(), "outside the record"),
        (lambda x: torch.empty(3), "never set"),
    ],
)
def test_what_cannot_be_followed_is_unsure_and_names_the_line(golden, said):
    expected = tc.golden.expect(golden, (X,))
    verdict = expected.judge(golden(X))
    assert (verdict.status, bool(verdict)) == ("unsure", False)
    assert said in str(verdict)
    assert f"{__file__}:{golden.__code__.co_firstlineno}" in str(verdict)
    assert "To settle it" in str(expected)


def test_an_output_that_has_no_rule_is_an_anchor_for_the_next():
    def golden(x):
        y = x.cummax(1).values
        return y, y * 1.1

    y = golden(X)[0] + 1e-3
    expected = tc.golden.expect(golden, (X,))
    assert [x.status for x in expected.judge((y, y * 1.1)).outputs.values()] == ["unsure", "pass"]
    assert expected.judge((y, y * 1.11)).status == "fail"


def test_a_scalar_input_may_be_read_and_a_tensor_may_be_printed():
    def golden(x, scale):
        print(x.exp(), f"{x.sum():.2f}")
        return x * scale.item()

    assert tc.golden.expect(golden, (X, torch.tensor(0.3))).judge(X * 0.3).status == "pass"


def test_a_numpy_golden_may_compute_in_torch():
    def golden(x):
        return torch.from_numpy(x * 2).softmax(-1).numpy() * 3

    expected, right = tc.golden.expect(golden, (X.numpy(),)), golden(X.double().numpy()).astype("f")
    assert (expected.judge(right).status, expected.judge(right * 1.001).status) == ("pass", "fail")


def test_a_module_that_is_an_input_keeps_its_buffers():
    def golden(module, x):
        return module.running_mean.add_(x[0] * 1.1)

    module = torch.nn.BatchNorm1d(64)
    assert tc.golden.expect(golden, (module, X)).judge(X[0] * 1.1).status == "pass"
    assert not module.running_mean.any()


def test_a_module_in_inference_mode_is_a_golden():
    module = torch.nn.Sequential(torch.nn.Linear(64, 8), torch.nn.LayerNorm(8), torch.nn.GELU())
    expected = tc.golden.expect(torch.inference_mode()(module.forward), (X,))
    assert expected.judge(module(X)).status == "pass"
    assert expected.judge(module(X) * 1.001).status == "fail"


@pytest.mark.parametrize(
    "stated",
    [
        lambda y: tc.convert(y, "hif8").astype("fp32").to_torch(),
        lambda y: torch.from_numpy(tc.convert(y, "e4m3", rounding="rna").to_numpy()),
        lambda y: tc.block_quantize(y, "mxfp4").dequantize().to_torch(),
        lambda y: fake_quantize(y, "mxfp8"),
    ],
)
def test_tilecasts_own_operations_are_steps(stated):
    def golden(x, w):
        return stated(x.sigmoid() * x) @ w

    expected = tc.golden.expect(golden, (X, W))
    right = stated(F.silu(X.double()).float()).double() @ W.double()
    assert (verdict := expected.judge(right.float())).status == "pass", verdict
    assert expected.judge(F.silu(X) @ W).status == "fail"


@pytest.mark.parametrize(
    "golden",
    [
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: F.avg_pool2d(x, 3, ceil_mode=True, divisor_override=5),
        lambda x: F.avg_pool1d(x[0], 2),
        lambda x: F.avg_pool3d(x[None], 2),
        lambda x: F.max_pool2d(x * 1.1, 2),
        lambda x: F.unfold(x * 1.1, 3),
    ],
)
def test_windows_of_an_image_have_rules(golden):
    x = X.view(2, 3, 16, 16)
    expected, right = tc.golden.expect(golden, (x,)), golden(x.double()).float()
    assert expected.judge(right)
    assert expected.judge(right * 1.0001).status == "fail"


def test_an_unsorted_top_k_in_another_order_does_not_fail():
    expected = tc.golden.expect(lambda x: x.topk(4, sorted=False).values, (X,))
    assert expected.judge(X.topk(4).values.flip(1)).status == "unsure"
    total = tc.golden.expect(lambda x: x.topk(4, sorted=False).values.sum(1), (X,))
    assert total.judge(X.topk(3).values.sum(1)).status == "fail"
