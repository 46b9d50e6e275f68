"""Damaged checkpoints and bad requests: one clear message, and nothing written or lost."""

import json
import os
import signal

import numpy as np
import pytest
from support.checkpoints import files_of, model, save, save_sharded, weights
from support.command import tilecast
from support.process import run_python

import tilecast as tc

INDEX = "model.safetensors.index.json"
LAST = "model-00003-of-00003.safetensors"


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def assert_refused(root, problem, *arguments):
    before = snapshot(root)
    result = tilecast(*arguments)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1), result
    assert problem in result.err
    assert snapshot(root) == before


def assert_unusable(folder, problem):
    root = folder.parent
    assert_refused(root, problem, "convert", folder, root / "new", "--to", "mxfp4")
    assert_refused(root, problem, "report", folder, "--csv", root / "report.csv")


def remap(folder, changes):
    index = json.loads((folder / INDEX).read_text())
    homes = {name: home for name, home in (index["weight_map"] | changes).items() if home != "-"}
    (folder / INDEX).write_text(json.dumps({"weight_map": homes}))


@pytest.mark.parametrize(
    "damage, problem",
    [
        (lambda f: os.truncate(f / LAST, (f / LAST).stat().st_size - 1), "cut short"),
        (lambda f: os.truncate(f / LAST, 20), "cut short"),
        (lambda f: os.truncate(f / LAST, 0), "not a safetensors file"),
        (lambda f: (f / LAST).unlink(), LAST),
        (lambda f: [(f / name).unlink() for name in (LAST, INDEX)], "2 of the 3 shards"),
        (lambda f: [path.unlink() for path in f.glob("model*")], "holds no .safetensors file"),
        (lambda f: (f / INDEX).write_text('{"weight_map": {'), "not valid JSON"),
        (lambda f: (f / "config.json").write_text("{,}"), "config.json is not valid JSON"),
        (lambda f: (f / "mtp.safetensors").write_text("a pointer"), "mtp.safetensors"),
        (lambda f: (f / INDEX).write_text("[]"), 'no "weight_map"'),
        (lambda f: (f / INDEX).write_text('{"weight_map": {}}'), "holds no tensor"),
        (lambda f: remap(f, {"extra": LAST}), "puts the tensor 'extra'"),
        (lambda f: remap(f, {"embed.weight": LAST}), "which lacks it"),
        (lambda f: remap(f, {"embed.weight": "-"}), "does not list the tensor 'embed.weight'"),
        (lambda f: [(f / INDEX).unlink(), save(f / "all.safetensors", model())], "is in both"),
    ],
)
def test_a_damaged_folder(folder, damage, problem):
    damage(folder)
    assert_unusable(folder, problem)


@pytest.mark.parametrize(
    "home",
    ["../x.safetensors", "a/../../x.safetensors", "..\\x.safetensors", "{root}/x.safetensors", 3],
)
def test_an_index_cannot_point_outside_its_folder(folder, tmp_path, home):
    save(tmp_path / "x.safetensors", {"x": weights((2, 2))})
    remap(folder, {"x": home.format(root=tmp_path) if isinstance(home, str) else home})
    assert_unusable(folder, "inside its folder")


@pytest.mark.parametrize("home", ["link.safetensors", "sub/x.safetensors", "loop.safetensors"])
def test_nor_through_a_link(folder, tmp_path, home):
    (private := tmp_path / "private").mkdir()
    (folder / "link.safetensors").symlink_to(save(private / "x.safetensors", {"x": weights(2)}))
    (folder / "sub").symlink_to(private)
    (folder / "loop.safetensors").symlink_to("loop.safetensors")
    remap(folder, {"x": home})
    assert_unusable(folder, "cannot read" if "loop" in home else "inside its folder")


def test_an_index_as_editors_save_it_and_beside_other_files(folder):
    expected = tc.checkpoint.report(folder, "hif8").to_dict()
    text = json.dumps(json.loads((folder / INDEX).read_text()), indent=1)
    (folder / INDEX).write_text(text, encoding="utf-8-sig", newline="\r\n")
    save(folder / "consolidated.safetensors", model())
    assert tc.checkpoint.report(folder, "hif8").to_dict() == expected


def test_the_links_of_a_hugging_face_snapshot_are_followed(folder, tmp_path):
    revision = save_sharded(tmp_path / "cache/models--a--b/snapshots/abc", model())
    (revision / "../../blobs").mkdir()
    for number, path in enumerate(list(revision.iterdir())):
        path.rename(revision / f"../../blobs/{number}")
        path.symlink_to(f"../../blobs/{number}")
    tc.checkpoint.convert(folder, tmp_path / "expected", "mxfp4")
    for number, source in enumerate([revision, revision / INDEX]):
        tc.checkpoint.convert(source, tmp_path / f"new{number}", "mxfp4")
        assert files_of(tmp_path / f"new{number}") == files_of(tmp_path / "expected")


@pytest.mark.parametrize(
    "options, problem",
    [
        ("--to fp5", "or a block format: mxfp8_e4m3"),
        ("--to hif8 --include mlp", "no tensor matches 'mlp'"),
        ("--to hif8 --include norm*", "--min-ndim"),
        ("--to hif8 --include positions", "none holds floating-point"),
        ("--to hif8 --exclude *", "all are excluded"),
        ("--to hif8 --min-ndim -1", "min_ndim must be"),
        ("--to hif8 --scaling row", "unknown scaling 'row'"),
        ("--to hif8 --scaling block", "scaling does not apply"),
        ("--to bf16 --scaling tensor", "scaling does not apply"),
        ("--to u32:channel", "cannot have the scaling channel"),
        ("--to mxfp4 --scaling tensor", "scaling does not apply"),
        ("--to mxfp4 --profile ascend", "profile does not apply"),
        ("--to mxfp4 --axis 2", "no axis 2"),
        ("--to mxfp4:size=3", "unknown option 'size'"),
        ("--to mxfp4:block_size=x", "must be a number"),
        ("--to mxfp4:block_size=8 --block-size 16", "given both as 16 and as 8"),
        ("--to hif8:tensor:channel", "scaling is given twice"),
        ("--to hif4 --scale-rule floor", "scale rule '"),
        ("--to hif8 --block-size 16", "block_size does not apply"),
        ("--to hif8:tensor --scale-to nan", "scale_to must be"),
        ("--to hif8 --rounding stochastic", "needs a seed"),
        ("--to hif8 --rounding hybrid --profile ascend", "HYBRID"),
        ("--to hif8 --from fp32", "--from goes with one array"),
        ("--to hif8 --out-layout nz", "--out-layout goes with one array"),
        ("--to hif8 --tensor positions --scaling tensor", "--scaling goes with a whole checkpoint"),
    ],
)
def test_a_bad_request(source, out, tmp_path, options, problem):
    out.write_bytes(b"earlier work")
    assert_refused(tmp_path, problem, "convert", source, out, *options.split())


def test_nothing_is_overwritten(folder, source, tmp_path):
    (link := tmp_path / "link.safetensors").symlink_to(source)
    for paths, problem in (
        ((source, link), "also an input"),
        ((folder, folder / LAST), "also an input"),
        ((folder, tmp_path / "w.npy"), "is written as a folder"),
        ((folder, folder), "new or empty folder"),
        ((folder, tmp_path / "absent/new"), "cannot write"),
    ):
        assert_refused(tmp_path, problem, "convert", *paths, "--to", "hif8")
    for options, problem in (
        (("--csv", folder / INDEX), "also an input"),
        (("--csv", folder / "config.json"), "also an input"),
        (("--csv", tmp_path / "absent/r.csv"), "folder that exists"),
        (("--title", "unused"), "goes with --plot"),
        (("--plot", tmp_path / "r.jpg"), ".png, .svg or .pdf"),
    ):
        assert_refused(tmp_path, problem, "report", folder, *options)


def test_a_report_is_not_saved_over_its_model(folder):
    report, before = tc.checkpoint.report(folder, "hif8"), snapshot(folder)
    for name in (LAST, "config.json"):
        with pytest.raises(tc.ArgumentError, match="also an input"):
            report.save_csv(folder / name)
    assert snapshot(folder) == before


def test_the_working_folder_is_not_replaced(folder, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    assert_refused(tmp_path, "new folder inside it", "convert", folder, ".", "--to", "hif8")


def test_bad_arguments_raise_our_errors(source, out):
    with pytest.raises(tc.ArgumentError, match="scale_to must be"):
        tc.checkpoint.convert(source, out, "hif8:tensor", scale_to=10**400)
    with pytest.raises(tc.ArgumentTypeError, match="a path must be"):
        tc.checkpoint.report(source, "hif8").save_plot(3)


def test_scales_do_not_take_another_tensors_name(tmp_path, out):
    source = save(tmp_path / "in.safetensors", {"w": weights((2, 2)), "w.scales": np.arange(2)})
    assert_refused(tmp_path, "need the name 'w.scales'", "convert", source, out, "--to", "mxfp4")


@pytest.mark.parametrize("name", ["new", "out.safetensors"])
def test_an_interrupted_run_leaves_nothing(folder, out, tmp_path, name):
    out.write_bytes(b"earlier work")
    before = snapshot(tmp_path)

    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tc.checkpoint.convert(folder, tmp_path / name, "nvfp4", progress=interrupt)
    assert snapshot(tmp_path) == before


def test_an_input_that_changes_on_the_way_is_noticed(source, out):
    with pytest.raises(tc.FileError, match="changed while"):
        tc.checkpoint.convert(source, out, "hif8", progress=lambda *_: os.utime(source, (1, 1)))
    assert not out.exists()


def test_a_file_that_is_replaced_after_loading_is_not_misread(source, out):
    tc.checkpoint.convert(source, out, "e4m3")
    os.utime(out, (1, 1))
    loaded = tc.checkpoint.load(out)
    tc.checkpoint.convert(source, out, "e5m2")  # of the same size
    with pytest.raises(tc.FileError, match="changed while"):
        loaded["embed.weight"]


# Each conversion runs in a child, which meets a limit on file sizes or a signal on the way.
STOPPED = """
    import os, resource, signal, sys
    from tilecast.checkpoint.store.writing import FileWriter
    from tilecast.cli.app import main
    source, root = sys.argv[1:]

    for how in ("full", "SIGTERM", "SIGKILL"):
        for name in ("new", "out.safetensors"):
            if not os.fork():
                if how == "full":
                    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
                else:
                    FileWriter.copy = lambda *_: os.kill(os.getpid(), getattr(signal, how))
                main(["convert", source, f"{root}/{how}/{name}", "--to", "hif8"])
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_full_disk_or_a_kill_loses_nothing(folder, tmp_path):
    places = [tmp_path / how for how in ("full", "SIGTERM", "SIGKILL")]
    for place in places:
        place.mkdir()
        (place / "out.safetensors").write_bytes(b"earlier work")
    result = run_python(STOPPED, folder, tmp_path, OPENBLAS_NUM_THREADS="1")
    statuses = [2, 2, *[128 + signal.SIGTERM] * 2, *[-signal.SIGKILL] * 2]
    assert list(map(int, result.stdout.split())) == statuses
    assert result.stderr.count("Error: cannot write") == result.stderr.count("\n") == 2
    for place in places:
        drafts = set(place.glob(".tilecast-*.part")) if place.name == "SIGKILL" else set()
        assert set(place.iterdir()) - drafts == {place / "out.safetensors"}
        assert (place / "out.safetensors").read_bytes() == b"earlier work"
