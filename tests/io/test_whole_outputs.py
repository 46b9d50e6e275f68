"""An output appears whole or not at all, and one that cannot fit is refused before it is begun."""

import errno
import itertools
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support.command import tilecast

import tilecast as tc

resource = pytest.importorskip("resource")


def weights(seed):
    return np.random.default_rng(seed).normal(0, 1 + 9 * seed, (64, 64)).astype(np.float32)


def command(line):
    status, _, message = tilecast(*line.split())
    if status == 2:
        raise tc.FileAccessError(message)
    if status:
        raise SystemExit(status)


# Each writes several files into out/, all of which differ between the seeds 0 and 1.
WRITERS = {
    "save_blocks": lambda seed: tc.save_blocks(
        "out/w.bin", tc.block_quantize(weights(seed), "nvfp4")
    ),
    "convert": lambda seed: command(f"convert in{seed}.npy out/w.bin --to nvfp4"),
    "Case.save": lambda seed: tc.golden.generate("fp32", "fp16", inputs=weights(seed)).save("out"),
    "generate": lambda seed: command(f"generate out --from fp32 --to mxfp4 --seed {seed}"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    os.mkdir("out")
    for seed in (0, 1):
        np.save(f"in{seed}.npy", weights(seed))


def contents(pattern="*"):
    return {path.name: path.read_bytes() for path in Path("out").glob(pattern)}


def restore(files):
    shutil.rmtree("out")
    os.mkdir("out")
    for name, content in files.items():
        Path("out", name).write_bytes(content)


@pytest.fixture(params=WRITERS)
def rewriting(request):
    """What replaces an old output with a new one, and the files of the two."""
    write = WRITERS[request.param]
    write(1)
    new = contents()
    write(0)
    old = contents()
    assert len(old) > 1
    assert all(old[name] != new[name] for name in new)
    return lambda: write(1), old, new


def at_call(number, function, action):
    calls = itertools.count()

    def wrapped(*arguments):
        if next(calls) == number:
            action()
        return function(*arguments)

    return wrapped


def fail():
    raise OSError(errno.EIO, "Input/output error")


def in_a_child(function):
    """Its exit status, or minus the signal that ended it."""
    if (child := os.fork()) == 0:
        status = 99
        try:
            function()
            status = 0
        except tc.FileAccessError:
            status = 2
        except SystemExit as stop:
            status = stop.code
        except KeyboardInterrupt:
            status = 130
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("is_first", [False, True])
def test_a_failure_at_any_step_changes_nothing(rewriting, is_first, monkeypatch):
    write, old, new = rewriting
    before = {} if is_first else old
    restore(before)
    for name, steps in {"fsync": len(new), "replace": len(before) + len(new)}.items():
        for step in range(steps):
            with monkeypatch.context() as patch:
                patch.setattr(os, name, at_call(step, getattr(os, name), fail))
                with pytest.raises(tc.FileAccessError, match="cannot write out/.*Input/output"):
                    write()
            assert contents() == before


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.sweep(every=5)
def test_a_signal_among_the_renames_leaves_no_mixture(rewriting, name):
    write, old, new = rewriting
    number = getattr(signal, name)
    for step in range(2 * len(new)):

        def interrupted(step=step):
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
            os.replace = at_call(step, os.replace, lambda: os.kill(os.getpid(), number))
            write()

        restore(old)
        assert in_a_child(interrupted) in (-number, 128 + number)
        if name == "SIGKILL":
            visible = contents("[!.]*").items()
            assert visible <= old.items() or visible <= new.items()
            assert set(old.values()) <= set(contents().values())  # under hidden names
        else:
            assert contents() == new


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_disk_that_fills_up_changes_nothing(rewriting):
    write, old, new = rewriting
    for size in {len(content) for content in new.values()}:

        def cramped(size=size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, size - 1))
            write()

        assert in_a_child(cramped) == 2
        assert contents() == old


def with_free_bytes(monkeypatch, free):
    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: usage)


def test_the_files_of_an_output_must_fit_together(rewriting, monkeypatch):
    write, old, new = rewriting
    size = sum(map(len, new.values()))
    with_free_bytes(monkeypatch, size - 1)
    with pytest.raises(tc.FileAccessError, match=f"needs at least {size:,} bytes"):
        write()
    assert contents() == old
    with_free_bytes(monkeypatch, size)
    write()
    assert contents() == new


@pytest.mark.parametrize("name", ["x.bin", "x.npy", "x.safetensors", "x.csv", "x.hex"])
@pytest.mark.parametrize("fmt", ["e2m1", "s8", "fp32"])
def test_only_what_cannot_fit_is_refused(name, fmt, monkeypatch):
    zeros = tc.convert(np.zeros((100, 100)), fmt)
    tc.save(name, zeros)
    size = os.path.getsize(name)
    with_free_bytes(monkeypatch, size)
    tc.save(name, zeros)
    with_free_bytes(monkeypatch, size - 200)  # headers are not counted
    with pytest.raises(
        tc.FileAccessError, match=f"cannot write {name}: .* has {size - 200:,} free"
    ):
        tc.save(name, zeros)
    with_free_bytes(monkeypatch, zeros.nbytes - 1)
    with pytest.raises(tc.FileAccessError, match="needs at least"):
        zeros.tofile(name)
    assert os.path.getsize(name) == size


@pytest.mark.parametrize(
    "line",
    [
        "convert in0.npy out/y.bin --to fp16",
        "convert in0.npy out/y.csv --to fp16",
        "convert in0.npy out/y.npy --to fp16 --out-layout nz",
        "convert in0.npy out/y.bin --to mxfp4",
        "quantize in0.npy out/y.bin --to s8 --multiplier 1",
        "div in0.npy in1.npy out/y.bin",
        "generate out/new/case --from fp32 --to fp16",
        "generate out/new/case --from fp32 --to fp16 --pad 0xff",
        "generate out/new/case --from fp32 --to mxfp4",
    ],
)
def test_an_enormous_output_is_refused(line):
    status, _, message = tilecast(*line.split(), "--out-shape", "67108864x67108864")
    assert (status, contents()) == (2, {})
    assert "the output needs at least" in message


def test_two_files_of_an_output_cannot_be_one():
    Path("out/w.bin").write_bytes(b"old")
    Path("out/w.scales.bin").symlink_to("w.bin")
    with pytest.raises(tc.FileAccessError, match="it is one file"):
        WRITERS["save_blocks"](0)
    assert contents() == {"w.bin": b"old", "w.scales.bin": b"old"}


def test_an_old_file_that_cannot_be_put_back_is_named(monkeypatch):
    WRITERS["save_blocks"](0)
    old = contents()
    monkeypatch.setattr(os, "replace", at_call(1, at_call(1, os.replace, fail), fail))
    with pytest.raises(tc.FileAccessError, match=r"moving \S*-w.bin.old back"):
        WRITERS["save_blocks"](1)
    assert sorted(contents().values()) == sorted(old.values())
