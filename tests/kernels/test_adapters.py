"""`assert_kernel`, and `Harness` under a stand-in for pypto-lib's runner."""

import numpy as np
import pytest

import tilecast as tc

X = np.random.default_rng(0).standard_normal((16, 256), np.float32)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return (e / e.sum(-1, keepdims=True)).astype(np.float16)


def device_softmax(x, rounding="rne"):
    e = np.exp(x.astype(np.float64))
    return tc.convert(e / e.sum(-1, keepdims=True), "fp16", rounding=rounding).codes.view("f2")


def test_a_right_dump_gives_its_verdict():
    assert tc.testing.assert_kernel(device_softmax(X), softmax, (X,)).status == "pass"


def test_a_wrong_dump_raises_with_the_report():
    dump = device_softmax(X, "rtz")
    with pytest.raises(AssertionError, match=r"(?s)^FAIL.*astype\(np\.float16\)"):
        tc.testing.assert_kernel(dump, softmax, {"x": X})
    assert tc.testing.assert_kernel(dump, softmax, {"x": X}, quirks=["rtz"])


def test_unsure_raises_and_names_the_line():
    def golden(x):
        return x * float(x.sum())

    with pytest.raises(AssertionError, match=r"(?s)^UNSURE.*float\(x\.sum\(\)\)"):
        tc.testing.assert_kernel(golden(X), golden, (X,))


def test_file_options_reach_the_dump(tmp_path):
    tc.save(tmp_path / "output.bin", device_softmax(X), layout="nz")
    tc.testing.assert_kernel(tmp_path / "output.bin", softmax, (X,), layout="nz")
    with pytest.raises(AssertionError):
        tc.testing.assert_kernel(tmp_path / "output.bin", softmax, (X,), causes=False)


def test_an_error_of_the_golden_keeps_its_type_and_its_line():
    def golden(x):
        return x @ x

    with pytest.raises(ValueError) as caught:
        tc.testing.assert_kernel(X, golden, (X,))
    assert not isinstance(caught.value, tc.Error)
    assert any("x @ x" in str(entry.statement) for entry in caught.traceback)


@pytest.mark.parametrize(
    ("dump", "words"), [(softmax(X).T, "256x16.*16x256"), (softmax(X).astype("f4"), "FP32.*FP16")]
)
def test_a_dump_of_another_shape_or_type_is_an_error_and_not_a_failure(dump, words):
    with pytest.raises(tc.Error, match=words):
        tc.testing.assert_kernel(dump, softmax, (X,))


def fill_cache(tensors):
    scaled = tensors["x"] * tensors["scale"]
    tensors["cache"][4:20] = scaled.bfloat16()
    tensors["total"][:] = scaled.sum(-1)


class Runner:
    """Calls a golden and the comparators in the way that pypto-lib's `run_jit` does."""

    OUTPUTS = ("cache", "total", "unused")

    def __init__(self, golden_fn):
        self.torch = torch = pytest.importorskip("torch")
        self.tensors = {"x": torch.tensor(X), "scale": 0.3, "total": torch.zeros(16)}
        self.tensors |= {"cache": torch.ones(32, 256).bfloat16(), "unused": torch.zeros(4)}
        self.goldens = self.outputs_of(golden_fn)

    def outputs_of(self, function):
        scratch = {k: x.clone() if hasattr(x, "clone") else x for k, x in self.tensors.items()}
        function(scratch)
        return {name: scratch[name] for name in self.OUTPUTS}

    def failures(self, dumps, compare_fn):
        assert compare_fn
        assert all(name in compare_fn for name in dumps)
        others = {"expected_outputs": self.goldens, "inputs": {}, "rtol": 1e-5, "atol": 1e-5}
        answers = {
            name: compare_fn[name](dump, self.goldens[name], actual_outputs=dumps, **others)
            for name, dump in dumps.items()
        }
        return {name: report for name, (is_right, report) in answers.items() if not is_right}


@pytest.fixture
def harness():
    return tc.testing.Harness(fill_cache)


def test_the_harness_fills_in_the_outputs_as_the_golden_does(harness):
    runner = Runner(harness.golden_fn)
    for name, wanted in runner.outputs_of(fill_cache).items():
        assert runner.torch.equal(runner.goldens[name], wanted)


def test_the_harness_passes_another_order_of_addition(harness):
    runner = Runner(harness.golden_fn)
    dumps = runner.outputs_of(fill_cache)
    dumps["total"] = runner.torch.tensor(np.cumsum(X * np.float32(0.3), -1)[:, -1])
    assert not runner.torch.equal(dumps["total"], runner.goldens["total"])
    assert not runner.failures(dumps, harness.compare_fn)
    assert harness.verdict.status == "pass"


@pytest.mark.parametrize(("name", "index"), [("cache", (0, 0)), ("total", 3), ("unused", 1)])
def test_the_harness_fails_only_the_wrong_output_even_in_a_second_round(harness, name, index):
    runner = Runner(harness.golden_fn)
    dumps = runner.outputs_of(fill_cache)
    assert not runner.failures(dumps, harness.compare_fn)
    dumps[name][index] += 0.01
    assert list(runner.failures(dumps, harness.compare_fn)) == [name]
    assert harness.verdict.status == "fail"


def test_the_harness_takes_an_output_that_the_golden_rebinds():
    def golden(tensors):
        fill_cache(tensors)
        tensors["unused"] = tensors["x"][0, :4] * 3

    harness = tc.testing.Harness(golden)
    runner = Runner(harness.golden_fn)
    assert not runner.failures(runner.outputs_of(golden), harness.compare_fn)
    assert list(runner.failures(runner.outputs_of(fill_cache), harness.compare_fn)) == ["unused"]


def test_the_harness_lets_the_golden_use_an_input_as_scratch():
    def golden(tensors):
        fill_cache(tensors)
        tensors["x"].zero_()

    harness = tc.testing.Harness(golden)
    runner = Runner(harness.golden_fn)
    assert not runner.failures(runner.outputs_of(golden), harness.compare_fn)


def test_the_harness_names_the_cause_of_a_failure_and_takes_it_as_a_quirk(harness):
    runner = Runner(harness.golden_fn)
    dumps = runner.outputs_of(fill_cache)
    dumps["cache"][4:20] = tc.convert(X * np.float32(0.3), "bf16", rounding="rtz").to_torch()
    assert list(runner.failures(dumps, harness.compare_fn)) == ["cache"]
    lenient = tc.testing.Harness(fill_cache, quirks=harness.verdict.causes[0].options)
    assert not Runner(lenient.golden_fn).failures(dumps, lenient.compare_fn)


def test_the_harness_refuses_to_judge_if_it_has_not_seen_the_golden_run(harness):
    runner = Runner(fill_cache)
    with pytest.raises(tc.ArgumentError, match="golden_fn=harness.golden_fn"):
        runner.failures(runner.outputs_of(fill_cache), harness.compare_fn)


def test_the_comparators_cannot_be_copied_into_a_dict_which_would_lose_them(harness):
    with pytest.raises(TypeError):
        dict(harness.compare_fn)
