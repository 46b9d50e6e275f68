"""Goldens that reach beyond their arguments: globals, buffers, threads and imports."""

import dataclasses
import importlib
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilecast as tc

X = np.random.default_rng(0).standard_normal((8, 64), np.float32)


@pytest.fixture(params=["numpy", "torch"])
def library(request):
    return pytest.importorskip(request.param)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_an_intermediate_from_another_thread_is_not_taken_as_exact(library):
    x = library.asarray(X)
    expected = tc.golden.expect(lambda x: in_a_thread(lambda: x.sum(1)) * 2, (x,))
    verdict = expected.judge(X.cumsum(1)[:, -1] * 2)
    assert verdict.status == "unsure"
    assert "outside the record" in str(verdict)


@pytest.mark.parametrize("maker", ["zeros_like", "empty_like"])
def test_elements_that_another_thread_writes_neither_pass_unseen_nor_fail(library, maker):
    def golden(x):
        y = getattr(library, maker)(x)
        y[:4] = x[:4] * 3
        in_a_thread(lambda: y.__setitem__(slice(4, 8), x[4:] / 3))
        return y

    expected = tc.golden.expect(golden, (library.asarray(X),))
    for rest in (X[4:] * np.float32(1 / 3), X[4:] * 0):
        assert expected.judge(np.concatenate([X[:4] * 3, rest])).status == "unsure"


@pytest.mark.parametrize("error", [None, KeyError, KeyboardInterrupt])
def test_a_tensor_in_a_closure_is_put_back_and_does_not_follow_the_kernel(torch, error):
    cache, x = torch.ones(16, 64), torch.asarray(X)

    def golden(x):
        cache[:8] += x
        if error:
            raise error
        return cache

    if error:
        with pytest.raises(error):
            tc.golden.expect(golden, (x,))
        assert (cache == 1).all()
        return
    expected = tc.golden.expect(golden, (x,))
    assert (cache == 1).all()
    assert expected.judge(golden(x))
    cache[12] = 0
    assert expected.judge(cache).outputs["output"].mismatches == 64


def test_a_module_in_training_keeps_its_statistics_and_they_are_judged_once(torch):
    norm, x = torch.nn.BatchNorm1d(64), torch.asarray(X)

    def golden(x):
        return norm(x), norm.running_mean, norm.running_var

    expected = tc.golden.expect(golden, (x,))
    assert not norm.running_mean.any()
    assert not norm.num_batches_tracked
    assert expected.judge(golden(x))
    assert expected.judge(golden(x)).status == "fail"


def test_a_module_among_the_inputs_may_replace_a_buffer(torch):
    def golden(module, x):
        module.cache = torch.cat([module.cache, x * 3])
        return module.cache

    module, x = torch.nn.Module(), torch.asarray(X)
    module.register_buffer("cache", x / 7)
    assert tc.golden.expect(golden, (module, x)).judge(torch.cat([x / 7, x * 3]))


def test_arrays_in_nested_and_slotted_objects_are_inputs(library):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Cache:
        keys: object

    def golden(state):
        state.cache.keys[:4] *= 3

    keys = library.asarray(X.copy())
    expected = tc.golden.expect(golden, (types.SimpleNamespace(cache=Cache(keys)),))
    assert np.array_equal(keys, X)
    assert expected.judge({"state.cache.keys": np.concatenate([X[:4] * 3, X[4:]])})


def test_a_module_that_the_golden_imports_keeps_plain_tables(tmp_path, monkeypatch):
    (tmp_path / "late_tables.py").write_text("import numpy as np\nTABLE = np.arange(64) / 7\n")
    monkeypatch.syspath_prepend(tmp_path)

    def golden(x):
        return (x * importlib.import_module("late_tables").TABLE).astype(np.float32)

    expected = tc.golden.expect(golden, (X,))
    assert type(sys.modules["late_tables"].TABLE) is np.ndarray
    assert expected.judge(golden(X))
    del sys.modules["late_tables"]


def test_numpy_is_left_as_it_was_after_nested_concurrent_and_interrupted_goldens():
    zeros = np.zeros

    def inner(x):
        y = np.zeros(x.shape, x.dtype)
        y += x * 3
        return y

    def outer(x):
        assert tc.golden.expect(inner, (X,)).judge(X * 3)
        return inner(x)

    def interrupted(x):
        raise KeyboardInterrupt

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda f: tc.golden.expect(f, (X,)).judge(X * 3), [inner, outer] * 3))
    with pytest.raises(KeyboardInterrupt):
        tc.golden.expect(interrupted, (X,))
    assert np.zeros is zeros


def test_a_cache_object_among_the_inputs_is_copied_even_if_it_refers_to_itself(library):
    def golden(cache, x):
        layer = cache.layers[0]
        layer.keys = library.concatenate([layer.keys, x * 3])

    x, cache = library.asarray(X), types.SimpleNamespace()
    cache.layers = [types.SimpleNamespace(keys=x, owner=cache)]
    expected = tc.golden.expect(golden, (cache, x))
    assert cache.layers[0].keys is x
    assert expected.judge(np.concatenate([X, X * 3]))


def test_an_input_may_be_given_larger_memory(torch):
    def golden(y, x):
        y.data = x * 3

    expected = tc.golden.expect(golden, (torch.zeros(1), torch.asarray(X).repeat(64, 1)))
    assert expected.judge(np.tile(X * 3, (64, 1)))
