"""Writing into a tensor's memory raises its version, so that no gradient is silently wrong."""

import numpy as np
import pytest

import tilecast as tc

X = np.full((4, 8), 2, np.float32)

# What is passed as `out`, given a tensor of X's shape and type.
WRAPPERS = {
    "tensor": lambda t: t,
    "view": lambda t: t.view(8, 4).view(4, 8)[:],
    "detached": lambda t: t.detach(),
    "Array": tc.asarray,
    "view of an Array": lambda t: tc.asarray(t).T.T.reshape(4, 8)[:],
    "codes of an Array": lambda t: tc.asarray(t).codes,
    "from_codes": lambda t: tc.from_codes(tc.asarray(t).codes, "fp32"),
    "earlier result": lambda t: tc.add(X, 1, out=t),
    "NumPy view": lambda t: t.numpy(),
    "view through a subclass": lambda t: np.asarray(t.numpy().view(np.recarray)),
    "as_strided": lambda t: np.lib.stride_tricks.as_strided(t.numpy()),
}
# Each fills an FP32 `out` of X's shape with 4.
WRITERS = {
    "convert": lambda out: tc.convert(np.float16(2 * X), "fp32", out=out),
    "add": lambda out: tc.add(X, X, out=out),
    "sqrt": lambda out: tc.sqrt(8 * X, out=out),
    "dequantize": lambda out: tc.dequantize(np.int8(X), multiplier=2.0, out=out),
    "sum": lambda out: tc.sum(np.stack([X, X]), 0, out=out),
    "matmul": lambda out: tc.matmul(X[:, :1], X[:1], out=out),
    "matmul in a chain": lambda out: tc.matmul(X[:, :1], X[:1], accumulation="pto", out=out),
    "ascend.add": lambda out: tc.ascend.add(X, X, out=out),
    "ascend.div": lambda out: tc.ascend.div(4 * X, X, out=out),
    "ascend.cast": lambda out: tc.ascend.cast(np.float16(2 * X), "fp32", out=out),
    "ascend.row_sum": lambda out: tc.ascend.row_sum(np.stack([X, X], -1), out=out),
    "pto.postprocess": lambda out: tc.pto.postprocess(2 * X, "NoQuant", out=out),
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_backward_fails(torch, write, wrap):
    saved, weight = torch.ones(X.shape), torch.ones(X.shape, requires_grad=True)
    out = wrap(saved)
    loss = (weight * saved).sum()
    write(out)
    assert saved.tolist() == (2 * X).tolist()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_kind_of_out_cold_and_warm(wrapper, torch, engine):
    write, wrap = WRITERS["add"], WRAPPERS[wrapper]
    assert_backward_fails(torch, write, wrap)
    for _ in range(20):  # the native entry learns these calls from plain memory
        for plain in (np.empty_like(X), np.empty(X.shape, np.uint32), tc.asarray(X.copy())):
            write(plain)
    assert_backward_fails(torch, write, wrap)


@pytest.mark.parametrize("writer", WRITERS)
def test_every_kind_of_operation(writer, torch):
    for wrapper in ("tensor", "Array"):
        assert_backward_fails(torch, WRITERS[writer], WRAPPERS[wrapper])


@pytest.mark.parametrize(
    ("dtype", "write"),
    [
        ("int64", lambda out: tc.ascend.trans_quant_param(X[0], out=out)),
        ("bfloat16", lambda out: tc.convert(X[0], "bf16", out=out)),
        ("float8_e4m3fn", lambda out: tc.convert(X[0], "e4m3", out=out)),
        ("int8", lambda out: tc.quantize(X[0], "s8", out=out)),
    ],
)
def test_other_types(dtype, write, torch):
    out = torch.zeros(8).to(getattr(torch, dtype))
    before = out._version
    write(out)
    assert out._version > before


def assign(array):
    array[1:, 2] = 4


def multiply_in_place(array):
    array *= 2


@pytest.mark.parametrize("write", [WRITERS["add"], WRITERS["sum"], assign, multiply_in_place])
def test_memory_that_an_array_lent_to_torch(write, torch, engine):
    for _ in range(20):
        write(tc.asarray(X.copy()))
    array, untouched = tc.asarray(X.copy()), tc.asarray(X.copy()).to_torch()
    loss = (torch.ones(8, requires_grad=True) * array[1].to_torch()).sum()
    write(array)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert untouched._version == 0


@pytest.mark.parametrize("write", [assign, multiply_in_place])
def test_writing_into_an_array_of_a_tensor(write, torch):
    tensor = torch.ones(X.shape)
    write(tc.asarray(tensor))
    assert tensor._version > 0


def test_reading_a_tensor_and_refusing_one_leave_its_version(torch):
    tensor = torch.ones(X.shape)
    tc.add(tensor, tc.asarray(tensor))
    with pytest.raises(tc.ArgumentError, match="shape"):
        tc.add(X[0], X[0], out=tensor)
    assert tensor._version == 0


def test_an_inference_tensor_has_no_version_to_raise(torch):
    with torch.inference_mode():
        out = torch.ones(X.shape)
        assert tc.add(X, X, out=out).tolist() == out.tolist() == (2 * X).tolist()
    assert tc.add(X, 1, out=out).tolist() == out.tolist() == (X + 1).tolist()
