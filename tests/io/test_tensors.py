"""Tensors whose memory is not what it seems, and libraries that lack a dtype."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tilecast as tc


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("shape", [(3, 4), (3, 2), (1, 4), (2, 3, 4), (2, 3, 2), (1, 3, 6)])
def test_fp4_pairs_follow_their_axis_through_any_transpose(torch, shape):
    if not hasattr(torch, "float4_e2m1fn_x2"):
        pytest.skip("this torch has no FP4")
    codes = np.random.default_rng(0).integers(0, 16, shape, np.uint8)
    packed = torch.tensor((codes[..., ::2] | codes[..., 1::2] << 4).tolist(), dtype=torch.uint8)
    tensor = packed.view(torch.float4_e2m1fn_x2)
    for order in itertools.permutations(range(len(shape))):
        assert np.array_equal(tc.asarray(tensor.permute(order)).codes, codes.transpose(order))
    assert np.array_equal(tc.asarray(tensor[::2].transpose(0, -1)).codes, codes[::2].T)


def test_a_subclass_is_read_or_refused(torch):
    class Plain(torch.Tensor):
        pass

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            raise NotImplementedError(func)

    assert tc.asarray(torch.ones(2).as_subclass(Plain)).tolist() == [1, 1]
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(2)
    wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, (2,))
    for tensor in (wrapper, fake, torch.nn.UninitializedParameter()):
        with pytest.raises(tc.ArgumentTypeError, match=type(tensor).__name__):
            tc.convert(tensor, "fp16")


@pytest.mark.parametrize(
    ("fmt", "name"), [("e2m1", "float4_e2m1fn_x2"), ("e8m0", "float8_e8m0fnu"), ("u16", "uint16")]
)
def test_a_dtype_that_an_old_torch_lacks(torch, monkeypatch, fmt, name):
    monkeypatch.delattr(torch, name, raising=False)
    with pytest.raises(tc.ArgumentTypeError, match=r"torch has no dtype .*this is torch \d"):
        tc.from_codes([1, 2], fmt).to_torch()


def test_a_dtype_that_an_old_ml_dtypes_lacks(monkeypatch):
    monkeypatch.delattr(ml_dtypes, "float8_e8m0fnu", raising=False)
    with pytest.raises(tc.ArgumentTypeError, match=r"no dtype for E8M0 .this is ml_dtypes \d"):
        tc.from_codes([1], "e8m0").to_ml_dtypes()
