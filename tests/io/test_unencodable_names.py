"""No command fails on a name that its standard streams cannot encode, or on a broken stream."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest

import tilecast as tc
from tilecast.cli.app import command_names, main

# The exit status, and a command line in which @ stands for the name.
LINES = [
    (0, "convert @.npy @.bin --to hif8"),
    (0, "convert @.npy @.bin --to mxfp4"),
    (0, "convert @.safetensors @-small.safetensors --to e4m3"),
    (0, "quantize @.npy @.bin --to s8 --multiplier 1"),
    (0, "dequantize @-s8.npy @.bin"),
    (0, "div @.npy @.npy @.bin"),
    (0, "dump @.npy"),
    (0, "dump @.safetensors"),
    (0, "generate @ --from fp32 --to fp16"),
    (0, "verify @.npy @.safetensors --tensor 权重0"),
    (1, "verify @-s8.npy @-zeros.npy"),
    (1, "explain @.npy @-zeros.npy --from fp32 --to s8"),
    (0, "report @.safetensors --formats e4m3 --csv @.csv"),
    (2, "convert @-absent.npy y.bin --to fp16"),
    (2, "quant-param --scale @"),
    (2, "show @ 1"),
    (2, "formats @"),
]


@pytest.fixture(params=["权重é", os.fsdecode(b"w\xff")], ids=["unicode", "no unicode"])
def name(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    name, x = request.param, np.arange(1, 65, dtype=np.float32).reshape(2, 32)
    try:
        tc.save(f"{name}.npy", x)
    except tc.FileAccessError:
        pytest.skip("this file system refuses the name")
    tc.save(f"{name}-s8.npy", x.astype(np.int8))
    tc.save(f"{name}-zeros.npy", np.zeros(x.shape, np.int8))
    entry = {"dtype": "F32", "shape": x.shape}
    header = {f"权重{n}": entry | {"data_offsets": [256 * n, 256 * n + 256]} for n in (0, 1)}
    text = json.dumps(header).encode()
    Path(f"{name}.safetensors").write_bytes(
        len(text).to_bytes(8, "little") + text + 2 * x.tobytes()
    )
    return name


def test_every_command_is_tried():
    assert {line.split()[0] for _, line in LINES} == set(command_names())


@pytest.mark.parametrize(("status", "line"), LINES, ids=[line for _, line in LINES])
def test_the_name_is_escaped(status, line, name):
    for encoding in ("ascii", "utf-8"):
        out, err = (io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2))
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
            main(line.replace("@", name).split())
        printed = (out.buffer.getvalue() + err.buffer.getvalue()).decode("utf-8")
        assert (stop.value.code or 0) == status, printed
        assert printed
        if line == "dump @.safetensors":
            assert ("\\u6743\\u91cd0" if encoding == "ascii" else "权重0") in printed


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_a_broken_standard_error_leaves_the_status(redirection, tmp_path):
    if not os.path.exists("/dev/full"):
        pytest.skip("this system has no /dev/full")
    command = ["sh", "-c", f'"$0" -m tilecast dump absent.npy {redirection}', sys.executable]
    outcome = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=False)
    assert (outcome.returncode, outcome.stdout) == (2, b"")
