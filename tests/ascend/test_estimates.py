"""The estimates of A2/A3: known values, their accuracy, the twins, and the commands."""

import itertools
import shlex

import numpy as np
import pytest
from support.command import tilecast
from support.judge import assert_equals_exact
from support.operations import patterns

import tilecast as tc
from tilecast import ascend
from tilecast.exact import ascend as twins

ESTIMATE = {"estimate": True, "device": "a2"}
each_function = pytest.mark.parametrize("name", ["reciprocal", "rsqrt"])


@pytest.mark.parametrize(
    ("name", "saturate", "pairs"),
    [
        # The examples in the vendor's manual, and its table of special values.
        ("reciprocal", False, "C727:B078 C73D:B06C 3F16:3884 BD5B:B9FC 4479:3324 7BFF:0100"),
        ("rsqrt", False, "3AAB:3C60 4066:3968 4158:38E4 40A0:3940 455C:36E8 7BFF:1C00"),
        ("reciprocal", False, "0000:7C00 8000:FC00 7C00:0000 FC00:8000 7E00:7E00"),
        ("rsqrt", False, "0000:7C00 8000:FC00 7C00:0000 FC00:7E00 BC00:7E00 7E00:7E00"),
        ("reciprocal", True, "0000:7BFF 8000:FBFF 7E00:0000"),
        ("rsqrt", True, "0000:7BFF 8000:FBFF BC00:0000 7E00:0000"),
        # Subnormals, as the dump of a 910 has them.
        ("reciprocal", False, "03BB:7448 0338:74F8 0397:7474"),
        # By the rule.
        ("reciprocal", False, "3C00:3BFC 4200:3554 0100:7BFC 00FF:7C00 7400:03FE"),
        ("rsqrt", False, "3C00:3BFC 4000:39A4 4200:389C 03FF:5800 0001:6BFC"),
        ("reciprocal", False, "40400000:3EAA8000 7F7FFFFF:00200000 007FFFFF:7E800000"),
        ("rsqrt", False, "40000000:3F348000 7F7FFFFF:1F800000 00000001:64B48000"),
    ],
)
def test_known_values(name, saturate, pairs):
    for operand, result in (pair.split(":") for pair in pairs.split()):
        code, fmt, options = int(operand, 16), f"fp{4 * len(operand)}", {"saturate": saturate}
        kernel = getattr(ascend, name)(tc.from_codes(code, fmt), **ESTIMATE, **options)
        twin = getattr(twins, name)(code, fmt, **ESTIMATE, **options)
        assert kernel.codes == twin.code == int(result, 16), operand


@pytest.mark.parametrize(("name", "power", "error"), [("reciprocal", -1, 29), ("rsqrt", -0.5, 33)])
def test_the_largest_relative_error(name, power, error):
    x = np.arange(1, 4, 2**-12, dtype=np.float32)
    ratio = getattr(ascend, name)(x, **ESTIMATE).to_numpy() / x.astype(np.float64) ** power
    assert np.ceil(abs(ratio - 1).max() * 1e4) == error


@each_function
def test_the_kernel_equals_its_twin(name, engine):
    for (fmt, saturate), ftz in zip(
        (("fp32", False), ("fp16", False), ("fp16", True)), itertools.cycle((False, True))
    ):
        x, options = patterns(fmt, size=512), {"ftz": ftz, "saturate": saturate, **ESTIMATE}
        top, normal = x.format.max_code, x.format.normal_rank
        x.codes[:8] = 0, 1, normal // 4 - 1, normal // 4, top - normal, top, top + 1, top + 2
        expected = [getattr(twins, name)(code, fmt, **options) for code in x.codes.tolist()]
        result = getattr(ascend, name)(x, element_flags=True, **options)
        assert_equals_exact(result, expected, x.codes.tolist(), f"{name} {fmt} {options}")


def test_the_950_has_no_estimate():
    with pytest.raises(tc.ArgumentError, match="choose the device a2 or a3"):
        ascend.rsqrt([2.0], estimate=True)


@pytest.mark.parametrize(
    ("words", "kernel", "found"),
    [
        ("--op rsqrt --from fp32 --device a2", ESTIMATE, "--estimate"),
        ("--op reciprocal --from fp16", ESTIMATE, "--quirk estimate"),
        ("--op reciprocal --from fp32 --device a3 --estimate", {"device": "a2"}, "--no-estimate"),
        ("--op sqrt --from fp32 --device 950", {"high_precision": True}, "--high-precision"),
        ("--op sqrt --from fp32 --device 950 --high-precision", {}, "--no-high-precision"),
    ],
)
def test_explain_names_the_instruction(words, kernel, found, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    words = [*words.split(), "--shape", "512"]
    x, _ = tilecast("generate", "case", *words, "--json").json["files"]
    dump = getattr(ascend, words[1])(tc.load(x, words[3]), **kernel)
    dump.tofile("dump.bin")
    best = tilecast("explain", x, "dump.bin", *words, "--json").json["causes"][0]
    assert found in " ".join(best["options"])
    assert tilecast("explain", x, "dump.bin", *words, *best["options"]).status == 0
    golden = tilecast(*shlex.split(best["command"])[1:], "--json").json["files"][-1]
    assert tc.load(golden, dump.format).tobytes() == dump.tobytes()
