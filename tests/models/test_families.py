"""A sample of `make families`: transformers computes what we wrote, or we said that it fails."""

import importlib
import json
import re
from importlib.resources import files
from pathlib import Path

import pytest

import tilecast as tc

CT = "compressed-tensors"
CASES = ("e4m3 with an exclusion", "int8", "mxfp4 with an exclusion")
torch = sweeping = tiny_models = None


@pytest.fixture
def saved(monkeypatch, tmp_path):
    """Saves a tiny model of a family. The libraries take seconds to import, so they come late."""
    pytest.importorskip("transformers")
    pytest.importorskip("compressed_tensors")
    for name in ("torch", "support.sweeping", "support.tiny_models"):
        monkeypatch.setitem(globals(), name.rpartition(".")[2], importlib.import_module(name))

    def save(family, dtype=None):
        sweeping.save(tiny_models.build(family).to(dtype), tmp_path)
        return tmp_path / "model"

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield save
    torch.set_num_threads(threads)


# For each of CASES, whether the result loads or its failure was announced.
@pytest.mark.parametrize(
    "family, expected",
    [
        ("llava", "loads loads loads"),  # its layers are renamed on loading
        ("gemma3", "loads announced loads"),  # its vision tower takes only float weights
        ("granitemoe", "loads loads loads"),  # its router is called router.layer
        ("phimoe", "loads loads announced"),  # its router is renamed on loading
        ("biogpt", "loads loads loads"),  # its tied head is called output_projection
        ("ctrl", "loads loads announced"),  # its embedding is called w; it runs only in FP32
        ("llama4_text", "loads loads loads"),  # its stacks of experts must be split
    ],
)
def test_a_family_loads_or_is_announced(saved, family, expected):
    cases = dict(sweeping.cases(folder := saved(family)))
    found = [sweeping.outcome(family, folder, **cases[label]) for label in CASES]
    assert [kind for kind, _ in found] == expected.split(), found


def test_schemes_on_experts(saved):
    folder = saved("hunyuan_v1_moe")
    for fmt, expected in {
        "int4:block_size=32": "loads",
        "e4m3:tensor": "loads",
        "nvfp4": "refused",
        "mxfp8": "announced",
        "e4m3:tile:block_size=32": "announced",
        "int4:channel:zero_point": "announced",
    }.items():
        assert sweeping.outcome("hunyuan_v1_moe", folder, fmt)[0] == expected, fmt


def test_mx_in_an_fp16_model_is_announced_and_the_advice_works(saved, tmp_path):
    folder = saved("llama", torch.float16)
    with pytest.warns(match="unless you load it with dtype='bfloat16'. It does load --to e4m3"):
        tc.checkpoint.convert(folder, new := tmp_path / "new", "mxfp4", target=CT)
    with pytest.raises(RuntimeError, match="dtype"):
        sweeping.load("llama", new)
    assert sweeping.load("llama", new, dtype="bfloat16")[1].isfinite().all()


def test_an_exclusion_holds_in_a_class_that_names_its_modules_otherwise(saved, tmp_path):
    import transformers

    new, back = tmp_path / "new", tmp_path / "back"
    tc.checkpoint.convert(saved("llama"), new, "e4m3", target=CT, exclude="model.layers.0")
    tc.checkpoint.convert(new, back, "bf16")
    ours, expected = (transformers.AutoModel.from_pretrained(x) for x in (new, back))
    assert torch.equal(tiny_models.run(ours), tiny_models.run(expected))


def test_transformers_loads_our_gpt_oss_experts(saved, tmp_path):
    import transformers

    new, back = tmp_path / "new", tmp_path / "back"
    tc.checkpoint.convert(saved("gpt_oss"), new, "mxfp4", target="gpt-oss")
    tc.checkpoint.convert(new, back, "bf16")
    as_floats = transformers.Mxfp4Config(dequantize=True)  # its kernels need a download
    _, logits, notes = sweeping.load("gpt_oss", new, quantization_config=as_floats)
    assert not notes and torch.equal(logits, sweeping.load("gpt_oss", back)[1])


def test_the_manual_lists_the_described_families():
    data = json.loads(files("tilecast.checkpoint.layouts").joinpath("families.json").read_bytes())
    described = [name for entry in data["particular"] for name in entry["families"].split()]
    page = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")
    section = page.partition("### The families")[2].partition("\n## ")[0]
    lists = re.findall(r"```text\n(.*?)```", section, re.S)
    assert sorted(" ".join(lists).split()) == sorted(described)
