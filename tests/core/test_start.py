"""The command starts quickly: it loads only what it needs, and reads plain lines without Typer."""

import functools
import inspect
import random
import shlex

import numpy as np
import pytest
import typer
from support.process import run_python

from tilecast.cli.app import command_module, command_names
from tilecast.cli.plain import read_plainly

# All that converting a tile may load. Import anything else inside the function that needs it.
NEEDED_WHOLE = ("_support", "formats", "placement", "cli.options")
NEEDED = {
    "": "__main__ array cli control engine errors io kernels ops plans",
    "cli": "app commands output plain",
    "cli.commands": "convert",
    "cli.commands.convert": "checkpoint elements request",
    "engine": "backend dispatch floats kernel lanes numpy_executor runs selection series strides "
    "threads",
    "io": "containers converting fitting input_file names options reading source streaming writing",
    "io.containers": "content npy safetensors",
    "kernels": "convert core float_routes narrowing upper_half",
    "kernels.core": "floats integers number rounding scales thresholds unpack",
    "ops": "convert creation elementwise operation options prepared",
    "plans": "arithmetic ascend conversion",
    "plans.ascend": "device",
}
SLOW_LIBRARIES = {"dask", "llvmlite", "matplotlib", "ml_dtypes", "pydantic", "rich", "torch"}


def test_what_converting_a_tile_imports(tmp_path):
    np.ones(4096, np.float32).tofile(tmp_path / "x.bin")
    program = """
        import atexit, sys
        from tilecast.__main__ import start
        atexit.register(lambda: print(*sys.modules))
        start()
    """
    line = "convert", tmp_path / "x.bin", tmp_path / "y.bin", "--from", "fp32", "--to", "e4m3"
    loaded = run_python(program, *line, TILECAST_ENGINE="").stdout.splitlines()[-1].split()
    assert (tmp_path / "y.bin").read_bytes() == b"\x38" * 4096
    by_typer = run_python("import sys, typer; print(*sys.modules)").stdout.split()  # rich, if old
    assert not SLOW_LIBRARIES.intersection(loaded).difference(by_typer)
    ours = {x.removeprefix("tilecast.") for x in loaded if x.startswith("tilecast.")}
    needed = {f"{x}.{name}".lstrip(".") for x, names in NEEDED.items() for name in names.split()}
    assert sorted(x for x in ours - needed if not x.startswith(NEEDED_WHOLE)) == []


def reader_by_typer(command):
    def keywords(**given):
        return given

    functools.update_wrapper(keywords, command)
    app = typer.Typer(add_completion=False)
    app.command()(keywords)
    return functools.partial(typer.main.get_command(app).main, standalone_mode=False)


@pytest.mark.parametrize("name", command_names())
def test_a_plain_line_reads_as_in_typer(name):
    module, rng = command_module(name), random.Random(name)
    examples = [shlex.split(x)[2:] for x in module.EXAMPLES.replace("\\\n", "").strip().split("\n")]
    flags = [f"--{x.replace('_', '-')}" for x in inspect.signature(module.command).parameters]
    odd = ["", "-", "--", "-h", "-1", "007", "+3", "1.5", "a=b", "--no-saturate", "--json=1"]
    by_typer, lines = reader_by_typer(module.command), list(examples)
    for _ in range(150):
        line, flag, value = list(rng.choice(examples)), rng.choice(flags), rng.choice([*odd, "4"])
        at = rng.randrange(len(line) + 1)
        extra = rng.choice([[], [flag], [value], [flag, value], [f"{flag}={value}"], line[-2:]])
        line[at : at + (rng.random() < 0.2)] = extra
        lines.append(line)
    read = [(x, read_plainly(module.command, x)) for x in lines]
    for line, keywords in read:
        assert keywords is None or repr(sorted(keywords.items())) == repr(
            sorted(by_typer(list(line)).items())
        ), line
    if name in ("convert", "quantize", "verify"):
        assert sum(keywords is not None for _, keywords in read) > len(examples)
