"""The command starts quickly, because it loads no slow library that it does not need."""

import numpy as np
from support.process import run_python

SLOW_LIBRARIES = {"dask", "llvmlite", "matplotlib", "ml_dtypes", "pydantic", "rich", "torch"}


def test_converting_a_tile_loads_no_slow_library(tmp_path):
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
    assert not SLOW_LIBRARIES.intersection(loaded)
