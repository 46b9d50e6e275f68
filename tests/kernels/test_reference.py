"""`tilecast verify --reference`"""

import sys
from pathlib import Path

import numpy as np
import pytest
from support.command import tilecast

import tilecast as tc

GOLDENS = """\
import sys

import numpy as np
from beside_the_golden import EPSILON


def norm(x, gain=1.0):
    print("a line that the golden prints")
    inverse = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON)
    return (x * inverse * gain).astype(np.float16)


def both(x):
    return norm(x), x.max(-1)


def named(x):
    return {"y": norm(x), "top": x.max(-1)}


def in_place(x, out):
    out[:] = norm(x)


def in_a_dict(tensors):
    tensors["out"][:] = norm(tensors["x"])


def masked(x, mask):
    return np.where(~mask, x, 0)


def leaves(x):
    return norm(x, float(x.sum()))


def broken(x):
    return x @ x


def exits(x):
    sys.exit(0)


if __name__ == "__main__":
    raise RuntimeError("the script's own test has started")
"""
X = np.random.default_rng(0).standard_normal((16, 256), np.float32)
EXACT = X / np.sqrt(np.square(X, dtype=float).mean(-1, keepdims=True) + 1e-6)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("golden.py").write_text(GOLDENS)
    Path("beside_the_golden.py").write_text("EPSILON = 1e-6\n")
    np.save("x.npy", X)
    np.save("top.npy", X.max(-1))
    np.save("zeros.npy", np.zeros(X.shape, np.float16))
    tc.convert(EXACT, "fp16").tofile("right.bin")
    tc.convert(EXACT, "fp16", rounding="rtz").tofile("wrong.bin")
    yield
    sys.modules.pop("beside_the_golden", None)


def verify(line):
    return tilecast("verify", *line.split())


@pytest.mark.parametrize(
    "line",
    [
        "right.bin --reference golden.py:norm --input x.npy",
        "right.bin --reference golden.py:norm --input gain=True --input x=x.npy",
        "right.bin --reference golden.py:norm --input x.npy --input gain=1.0",
        "right.bin --reference golden.py:both --input x.npy --output top.npy",
        "top=top.npy --reference golden.py:named --input x.npy --output y=right.bin",
        "out=right.bin --reference golden.py:in_place --input x=x.npy --input out=zeros.npy",
        "right.bin --reference golden.py:in_place --input x.npy --input zeros.npy",
        "out=right.bin --reference golden.py:in_a_dict --input x=x.npy --input out=zeros.npy",
    ],
)
def test_a_right_dump_passes_and_a_wrong_one_fails(line):
    right, wrong = verify(line), verify(line.replace("right.bin", "wrong.bin") + " --no-causes")
    assert (right.status, right.out[:4]) == (0, "PASS"), right
    assert (wrong.status, wrong.out[:4]) == (1, "FAIL"), wrong
    assert "cause" not in wrong.out


def test_a_failure_shows_the_line_at_fault_and_the_option_that_accepts_it():
    line = "wrong.bin --reference golden.py:norm --input x.npy"
    outcome = verify(line)
    assert outcome.out.count("FAIL") == 1
    assert "return (x * inverse * gain).astype(np.float16)" in outcome.out
    assert verify(f"{line} {outcome.out.split()[-1]}").status == 0


def test_unsure_exits_with_1_and_names_the_line():
    tc.convert(EXACT * float(X.sum()), "fp16").tofile("output.bin")
    outcome = verify("output.bin --reference golden.py:leaves --input x.npy")
    assert (outcome.status, outcome.out[:6]) == (1, "UNSURE")
    assert "float(x.sum())" in outcome.out


def test_what_the_golden_prints_does_not_spoil_the_json():
    outcome = verify("wrong.bin --reference golden.py:norm --input x.npy --json")
    assert outcome.json["status"] == "fail"
    assert outcome.json["causes"][0]["step"]["line"] == 10
    assert "a line that the golden prints" in outcome.err


def test_each_file_has_its_own_options():
    tc.save("x.bin", X, layout="nz")
    tc.save("nz.bin", tc.convert(EXACT, "fp16"), layout="nz")
    rest = "--reference golden.py:norm --input x.bin,format=fp32,shape=16x256,layout=nz"
    assert verify(f"right.bin {rest}").status == 0
    assert verify(f"nz.bin {rest} --no-causes").status == 1
    assert verify(f"nz.bin {rest} --layout nz").status == 0
    assert verify(f"nz.bin,layout=nz {rest}").status == 0


@pytest.mark.parametrize("mask", ["mask.npy", "inputs.safetensors,tensor=mask"])
def test_a_mask_arrives_as_booleans(mask):
    np.save("mask.npy", X > 0)
    pytest.importorskip("safetensors.numpy").save_file(
        {"x": X, "mask": X > 0}, "inputs.safetensors"
    )
    np.save("output.npy", np.minimum(X, 0))
    assert not verify(
        f"output.npy --reference golden.py:masked --input x.npy --input {mask}"
    ).status


def test_a_file_that_imports_torch_is_given_tensors():
    pytest.importorskip("torch")
    Path("in_torch.py").write_text(
        "from torch import rsqrt\n"
        "def norm(x):\n"
        "    return (x * rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)).half()\n"
    )
    assert verify("right.bin --reference in_torch.py:norm --input x.npy").status == 0
    outcome = verify("right.bin --reference in_torch.py:norm --input x.npy --arrays numpy")
    assert outcome.status == 2
    assert "It was given NumPy arrays" in outcome.err


def test_plot():
    pytest.importorskip("matplotlib")
    verify("wrong.bin --reference golden.py:norm --input x.npy --plot where.svg --no-causes")
    assert "<svg" in Path("where.svg").read_text()


@pytest.mark.parametrize(
    ("function", "statement"), [("broken", "return x @ x"), ("exits", "sys.exit(0)")]
)
def test_an_error_in_the_golden_shows_its_line_and_none_of_ours(function, statement):
    outcome = verify(f"right.bin --reference golden.py:{function} --input x.npy")
    line = GOLDENS.splitlines().index(f"    {statement}") + 1
    assert outcome.status == 2
    assert f'"golden.py", line {line}' in outcome.err
    assert statement in outcome.err
    assert outcome.err.count("File ") == 1


@pytest.mark.parametrize("source", ["def norm(x:\n", "import a_module_that_is_absent\n"])
def test_a_file_that_does_not_load_shows_its_line(source):
    Path("bad.py").write_text(source)
    outcome = verify("right.bin --reference bad.py:norm --input x.npy")
    assert outcome.status == 2
    assert '"bad.py", line 1' in outcome.err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("right.bin --reference golden.py --input x.npy", "as in golden.py:softmax"),
        ("right.bin --reference absent.py:norm --input x.npy", "there is no file absent.py"),
        ("right.bin --reference golden.py:nrom --input x.npy", "has no function nrom; it has norm"),
        ("right.bin --reference golden.py:norm", "do not fit norm(x, gain=1.0)"),
        ("right.bin --reference golden.py:norm --input y=x.npy", "do not fit norm(x, gain=1.0)"),
        ("right.bin --reference golden.py:norm --input absent.npy", "absent.npy"),
        ("right.bin --reference golden.py:norm --input right.bin", "right.bin,format="),
        ("right.bin --reference golden.py:norm --input right.bin,format=fp16", "and its shape"),
        ("right.bin --reference golden.py:norm --input x.npy,typo=1", "there is no option typo"),
        ("right.bin --reference golden.py:norm --input x=1 --input x=2", "x is given twice"),
        ("right.bin --reference golden.py:norm --input x=1 --input 2", "needs one too"),
        ("right.bin --reference golden.py:norm --input x.npy --rtol 1", "--rtol does not go with"),
        ("right.bin wrong.bin --reference golden.py:norm --input x.npy", "takes the place of"),
        ("right.bin --reference golden.py:norm --input x.npy --quirk typo", "there is no quirk"),
        ("right.bin wrong.bin --input x.npy", "--input goes with --reference"),
        ("right.bin --reference golden.py:both --input x.npy", "has 2 outputs"),
        ("top.npy --reference golden.py:norm --input x.npy", "top.npy"),
        ("x.npy --reference golden.py:norm --input x.npy", "FP16"),
        ("right.bin --reference golden.py:norm --input x.npy --shape 256x16", "16x256"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(line, words):
    outcome = verify(line)
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err
