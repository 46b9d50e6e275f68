"""The CPU's float instructions give what the integer bodies give, and leave no trace."""

import platform

import pytest
from support.process import run_python
from support.shared import ROOT

from proof import block_routes, device_routes, routes, sum_routes

SWEEPS = routes.sweeps(size=256)


# Each mode meets other operations; `make exhaustive` has every pair.
@pytest.mark.parametrize("name", [name for name in SWEEPS if "ocp" not in name][::5])
def test_a_slice_of_the_proof(name, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    assert SWEEPS[name]() >= 128


@pytest.mark.parametrize("name", list(device_routes.sweeps())[::2])
def test_a_slice_of_the_devices_routes(name, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    assert device_routes.sweeps(size=96)[name]() >= 192


@pytest.mark.parametrize("name", ["fp32 to fp64 rne", "bf16 to bf16 rto"])
@pytest.mark.sweep(every=2)
def test_a_slice_of_the_exact_sums_route(name, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    assert sum_routes.sweeps(size=512)[f"route sum exact {name}"]() == 4 * 512


def test_a_slice_of_the_blocks_in_columns(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    assert block_routes.sweeps(size=1)["route columns fp32 to hif4 reference"]() == 1 << 17


@pytest.mark.skipif(
    (platform.system(), platform.machine(), platform.libc_ver()[0]) != ("Linux", "x86_64", "glibc"),
    reason="sets MXCSR through glibc's fenv_t",
)
def test_the_hosts_control_word_neither_counts_nor_changes():
    program = """
        import ctypes, sys
        sys.path.insert(0, sys.argv[1])
        import tilecast as tc
        from proof.routes import hard_codes
        from support.operations import fingerprint

        libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()

        def mxcsr(new=None):
            libm.fegetenv(environment)
            if new is not None:
                environment[7] = new
                libm.fesetenv(environment)
            return environment[7]

        def results(a, b, **options):
            calls = tc.multiply(a, b, **options), tc.convert(a, "fp16", **options)
            return [(x.codes, x.flags) for x in (*calls, tc.quantize(a, "s8", **options))]

        small, large = ([hard_codes("fp32", n, seed) for seed in (0, 1)] for n in (999, 200_000))
        exact = [tc.convert([1, 2, 3], "fp32")] * 2
        cases = small, large, exact
        expected = [fingerprint(results(*case, element_flags=True)) for case in cases]
        # Flushing, reading subnormals as zero, rounding upward, and every flag raised. Helper
        # threads start with the word of the thread that starts them.
        hostile = 0x8000 | 0x40 | 0x4000 | 0x1F80 | 0x3F
        for word in (hostile, 0x1F80, hostile):
            for _ in range(12):
                mxcsr(word)
                assert [fingerprint(results(*case)) for case in cases] == expected
                assert mxcsr() | 0x20 == word | 0x20  # Python's own arithmetic may be inexact
        mxcsr(0)  # every exception traps
        tc.multiply(*large)
        word = mxcsr()
        mxcsr(0x1F80)
        print(word)
    """
    assert run_python(program, ROOT, TILECAST_ENGINE="llvm").stdout == "0\n"
