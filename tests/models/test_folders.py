"""Everything in a model's folder reaches the output, or the conversion is refused by name."""

import numpy as np
import pytest
from support import layouts
from support.checkpoints import model, save, stored, weights
from support.layouts import config_of, save_model

import tilecast as tc
from tilecast.checkpoint.layouts.opening import open_contents

MTP = {"mtp.fc.weight": weights((8, 64))}


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def names_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_other_files_and_subfolders_are_copied(folder, tmp_path):
    kept = ["tokenizer.bin", "voice.pt", "1_Pooling/config.json", "2_Dense/pytorch_model.bin"]
    copies = ["consolidated.safetensors", "pytorch_model-00001-of-00002.bin", "tf_model.h5"]
    write(folder, *kept, *copies, ".git/config")
    for name in ("2_Dense/model.safetensors", "ema.safetensors", "model.safetensors"):
        save(folder / name, model())
    done = tc.checkpoint.convert(folder, new := tmp_path / "new", "mxfp4")
    assert set(done.second_copies) == {*copies, "model.safetensors"}
    assert names_in(new) == names_in(folder) - {*done.second_copies, ".git/config"}
    for name in (*kept, "2_Dense/model.safetensors", "ema.safetensors"):
        assert (new / name).read_bytes() == (folder / name).read_bytes()


def test_a_shard_that_the_index_leaves_out_is_a_part_of_the_model(folder, tmp_path, out):
    save(folder / "mtp.safetensors", MTP)
    assert "mtp.fc.weight" in tc.checkpoint.report(folder, "hif8").shapes
    expected = tc.block_quantize(MTP["mtp.fc.weight"], "mxfp4").dequantize().tobytes()
    for output in (out, new := tmp_path / "new"):
        tc.checkpoint.convert(folder, output, "mxfp4")
        assert tc.checkpoint.load(output)["mtp.fc.weight"].tobytes() == expected
    assert "mtp.fc.weight" in stored(new / "mtp.safetensors")
    assert "mtp" not in (new / "model.safetensors.index.json").read_text()


def test_a_target_keeps_that_shard_in_float_and_says_so(llama, tmp_path):
    save(llama / "mtp.safetensors", MTP)
    for target in ("compressed-tensors", "msmodelslim"):
        tc.checkpoint.convert(llama, tmp_path / target, "mxfp4", target=target)
        assert stored(tmp_path / target / "mtp.safetensors") == stored(llama / "mtp.safetensors")
    assert "mtp.fc" in config_of(tmp_path / "compressed-tensors")["quantization_config"]["ignore"]
    labels = config_of(tmp_path / "msmodelslim", "quant_model_description")
    assert labels["mtp.fc.weight"] == "FLOAT"


def test_that_shard_is_dequantized_with_its_model(tmp_path):
    arguments, values = layouts.block_fp8()
    source = save_model(tmp_path / "model", **arguments)
    more = {f"mtp.{name}": x for name, x in arguments["tensors"].items()}
    save(source / "mtp.safetensors", more)
    tc.checkpoint.convert(source, tmp_path / "new", "fp64")
    held = tc.load(tmp_path / "new/mtp.safetensors", tensor="mtp.up.weight")
    assert np.array_equal(held.to_numpy(), values["up.weight"])


@pytest.mark.parametrize(
    "add, output, options, problem",
    [
        (lambda f: (f / "x").symlink_to(f.parent / "private"), "new", {}, "'x' .* links out"),
        (lambda f: (f / "x").symlink_to(f), "new", {}, "'x' .* links to a folder"),
        (lambda f: (f / "x").symlink_to("absent"), "new", {}, "'x' .* not a regular file"),
        (
            lambda f: save(f / "ema.safetensors", layouts.llama_tensors()),
            "new",
            {"target": "compressed-tensors"},
            "'ema.safetensors' .* would not describe it",
        ),
        (
            lambda f: [(f / "dense").mkdir(), save(f / "dense/model.safetensors", MTP)],
            "new.safetensors",
            {},
            "'dense/model.safetensors' .* one file would lose",
        ),
    ],
)
def test_what_cannot_be_carried_over_is_refused(llama, tmp_path, add, output, options, problem):
    write(tmp_path, "private")
    add(llama)
    with pytest.raises(tc.Error, match=problem):
        tc.checkpoint.convert(llama, tmp_path / output, "mxfp4", **options)
    assert {path.name for path in tmp_path.iterdir()} == {"llama", "private"}


def test_the_contents_account_for_every_file(folder):
    write(folder, "tokenizer.bin", "pytorch_model.bin", "a/config.txt", "b/bad.safetensors")
    for name in ("mtp", "a/model", "b/x", "b/y", "other"):
        save(folder / f"{name}.safetensors", MTP)
    contents = open_contents(folder)
    prefixes = ["", "a/", "b/x.safetensors/", "b/y.safetensors/", "other.safetensors/"]
    names = [*model(), *(f"{prefix}mtp.fc.weight" for prefix in prefixes)]
    assert sorted(tensor.name for tensor in contents.tensors) == sorted(names)
    assert contents.files.keys() == {"config.json", "tokenizer.bin", "a/config.txt"}
    assert contents.second_copies.keys() == {"pytorch_model.bin"}
    assert contents.unreadable.keys() == {"b/bad.safetensors"}
