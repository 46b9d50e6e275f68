"""Nothing about the host can change a bit of any operation."""

import json
import multiprocessing
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.operations import OPERATIONS, fingerprint, fingerprints, patterns
from support.process import run_python

import tilecast as tc

# FE_UPWARD, FE_DOWNWARD and FE_TOWARDZERO
HOST_MODES = {"x86_64": (0x800, 0x400, 0xC00), "aarch64": (1 << 22, 2 << 22, 3 << 22)}
LARGE = (1 << 21) + 5  # several pieces, so that the pool takes part


@pytest.fixture(scope="module")
def expected():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILECAST_ENGINE", "numpy")
        return fingerprints()


def after(preparation, *arguments):
    program = f"from support.operations import *\n{preparation}\nprint_fingerprints()"
    return run_python(program, *arguments)


def test_flushing_subnormals(expected, engine):
    pytest.importorskip("torch")
    preparation = "import torch; assert torch.set_flush_denormal(True); assert TINY * 1e-280 == 0"
    assert json.loads(after(preparation).stdout) == expected


@pytest.mark.parametrize("which", range(3))
@pytest.mark.sweep(every=3)
def test_other_rounding_modes(which, expected, engine):
    if platform.system() != "Linux" or platform.machine() not in HOST_MODES:
        pytest.skip("the numbers of this host's rounding modes are not known")
    preparation = "import ctypes; assert ctypes.CDLL('libm.so.6').fesetround(int(sys.argv[1])) == 0"
    assert json.loads(after(preparation, HOST_MODES[platform.machine()][which]).stdout) == expected


def test_numpy_set_to_raise(expected, engine):
    with np.errstate(all="raise"):
        assert fingerprints() == expected


@pytest.mark.sweep
def test_baseline_cpu(expected, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm-baseline")
    assert fingerprints() == expected


def test_without_llvmlite(expected, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    outcome = after(
        "import warnings; warnings.simplefilter('always'); sys.modules['llvmlite'] = None"
    )
    assert json.loads(outcome.stdout) == expected
    assert outcome.stderr.count("tilecast cannot use llvmlite") == 1


def large_conversion():
    return fingerprint(tc.convert(patterns("fp32", size=LARGE), "e4m3"))


def test_many_threads_at_once(expected, engine):
    # In a new process, so that imports and compilation race too.
    program = """
        from concurrent.futures import ThreadPoolExecutor
        from support.operations import *
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(6) as pool:
            json.dump(list(pool.map(lambda _: fingerprints(), range(6))), sys.stdout)
    """
    assert json.loads(run_python(program).stdout) == [expected] * 6
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda _: large_conversion(), range(6))) == {large_conversion()}


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.sweep(every=3)
def test_other_processes(method, expected, engine):
    program = f"""
        import multiprocessing, threading
        from functools import partial
        from support.operations import *
        large = partial(tc.convert, patterns("fp32", size={LARGE}), "e4m3")
        before = fingerprint(large())
        # The children start while this thread compiles and uses the pool.
        threading.Thread(target=lambda: [large(rounding=mode) for mode in tc.Rounding]).start()
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            assert fingerprint(pool.apply(large)) == before
            json.dump(pool.apply(fingerprints), sys.stdout)
    """
    assert json.loads(run_python(program, method).stdout) == expected


def test_while_the_interpreter_exits(engine):
    program = f"""
        import atexit
        from support.operations import *
        x = patterns("fp32", size={LARGE})
        atexit.register(lambda: print(fingerprint(tc.convert(x, "e4m3"))))
    """
    outcome = run_python(program)
    assert (outcome.stdout.strip(), outcome.stderr) == (large_conversion(), "")


def test_thread_count(engine, monkeypatch):
    usual = large_conversion()
    monkeypatch.setenv("TILECAST_THREADS", "1")
    assert large_conversion() == usual


def test_small_work_loads_neither_llvm_nor_other_libraries():
    program = """
        import sys, numpy, tilecast
        tilecast.convert(numpy.ones(1024, "f4"), "e4m3")
        assert not {"llvmlite", "ml_dtypes", "torch", "click", "dask"} & set(sys.modules)
        tilecast.convert(numpy.ones(int(sys.argv[1]), "f4"), "e4m3")
        for _ in range(int(sys.argv[2])):
            tilecast.convert(numpy.ones(1024, "f4"), "e4m3")
        print("llvmlite" in sys.modules)
    """
    for size, calls, compiles in ((1 << 16, 3, False), (1 << 23, 0, True), (1, 1000, True)):
        assert run_python(program, size, calls, TILECAST_ENGINE="").stdout == f"{compiles}\n"


def test_the_fingerprints_tell_results_apart(expected):
    assert len(set(expected.values())) == len(OPERATIONS)


def test_when_no_thread_can_be_started(engine):
    program = f"""
        import threading
        from support.operations import *

        def refuse(thread):
            raise RuntimeError("can't start new thread")

        threading.Thread.start = refuse
        threading.stack_size(1 << 60)  # which stops the threads that run no Python, too
        print(fingerprint(tc.convert(patterns("fp32", size={LARGE}), "e4m3")))
    """
    assert run_python(program).stdout.strip() == large_conversion()


FORBID_EXECUTABLE_MEMORY = """
import ctypes

def forbid():
    PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN = 65, 1
    words = map(ctypes.c_ulong, (PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0))
    if ctypes.CDLL(None).prctl(PR_SET_MDWE, *words):
        print("unsupported")
        raise SystemExit
"""


@pytest.mark.skipif(platform.system() != "Linux", reason="only Linux has prctl")
@pytest.mark.parametrize(
    "start",
    [
        "forbid(); from support.operations import *",
        "from support.operations import *; import llvmlite.binding; forbid()",
        "from support.operations import *; tc.convert(patterns('fp32'), 'e4m3'); forbid()",
    ],
    ids=["from the start", "after the imports", "after a compilation"],
)
def test_where_executable_memory_is_forbidden(start, expected):
    """As under systemd's MemoryDenyWriteExecute. Repeated calls would also compile the entry."""
    repeat = "{fingerprint(tc.convert(patterns('fp32'), 'e4m3')) for _ in range(40)}"
    program = (
        f"{FORBID_EXECUTABLE_MEMORY}\n{start}\nassert len({repeat}) == 1\nprint_fingerprints()"
    )
    outcome = run_python(program, TILECAST_ENGINE="llvm", PYTHONWARNINGS="always")
    if outcome.stdout == "unsupported\n":
        pytest.skip("PR_SET_MDWE needs Linux 6.3")
    assert json.loads(outcome.stdout) == expected
    assert outcome.stderr.count("cannot allocate executable memory") == 1
