"""The host's floating-point state cannot reach a converted checkpoint."""

import platform

import numpy as np
import pytest
from support.checkpoints import files_of, save
from support.process import run_python

# Sets x86's MXCSR, which is the last word of glibc's fenv_t. New threads inherit it.
PROGRAM = """
    import ctypes, sys
    import tilecast as tc, tilecast.checkpoint
    source, folder, bits = sys.argv[1:]

    libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    tiny = float("1e-310")
    libm.fegetenv(state)
    state[7] |= int(bits)
    libm.fesetenv(state)
    assert (tiny + tiny == 0) == (bits != "0")
    formats = ["e4m3:channel", "hif8:tensor:scale_to=7.25", "s8:channel", "nvfp4"]
    for number, fmt in enumerate(formats):
        small = f"{folder}/{number}.safetensors"
        tc.checkpoint.convert(source, small, fmt)
        tc.checkpoint.convert(small, f"{folder}/{number}-back.safetensors", "fp32")
"""
FLUSH, UPWARD = 0x8040, 0x4000


@pytest.mark.skipif(
    (platform.libc_ver()[0], platform.machine()) != ("glibc", "x86_64"), reason="sets MXCSR"
)
def test_flushing_and_rounding_upward(tmp_path):
    rng = np.random.default_rng(0)
    w = rng.normal(size=(28, 64)) * 2.0 ** np.arange(-148, 128, 10)[:, None]
    source = save(tmp_path / "w.safetensors", {"w": w.astype("f4"), "tiny": w[:3].astype("f4")})
    for bits in (0, FLUSH | UPWARD):
        (tmp_path / str(bits)).mkdir()
        run_python(PROGRAM, source, tmp_path / str(bits), bits)
    assert files_of(tmp_path / "0") == files_of(tmp_path / str(FLUSH | UPWARD))
