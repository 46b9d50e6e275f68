"""The examples that measure perplexity, on a tiny model."""

import json
import math
import runpy
import statistics
import sys

import pytest
from support.shared import ROOT


@pytest.fixture
def run(llama, tmp_path, monkeypatch, capsys):
    pytest.importorskip("transformers")
    pytest.importorskip("compressed_tensors")
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({str(n): n for n in range(32)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(llama)
    (text := tmp_path / "text.txt").write_text(" ".join(str(n * n % 31) for n in range(99)))
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(name, *options):
        usual = ("--model", llama, "--text", text, "--windows", 3, "--length", 8)
        monkeypatch.setattr(sys, "argv", [name, *map(str, (*usual, *options))])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return [line.split(" | ") for line in capsys.readouterr().out.splitlines()]

    return run


def test_the_change_in_perplexity_is_paired(run, tmp_path):
    rows = run("perplexity.py", "--formats", "mxfp4", "--json", path := tmp_path / "losses.json")
    losses = json.loads(path.read_text())
    steps = [new - old for new, old in zip(losses["mxfp4"], losses["published"], strict=True)]
    ratio = math.exp(sum(steps) / 3)
    error = 2 * ratio * statistics.stdev(steps) / math.sqrt(3)
    assert all(steps) and rows[-1][:2] == ["| `mxfp4`", "4.25"]
    assert rows[-1][4] == f"{ratio - 1:+.1%} ± {error:.1%}"


def test_transformers_and_tilecast_give_one_perplexity(run, capsys):
    with pytest.raises(SystemExit) as stop:
        run("through_transformers.py")
    assert stop.value.code == 0 and capsys.readouterr().out.count("7 of 7") == 2
