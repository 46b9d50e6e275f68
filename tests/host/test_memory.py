"""Overlap, the ends of arrays, very long arrays, the kernel cache, and interruption."""

import os
import signal
import sys

import numpy as np
import pytest
from support.operations import patterns
from support.process import run_python

import tilecast as tc

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's memory interfaces")

WITH_OUT = {
    "same width": ("fp32", "tf32", lambda x, **out: tc.convert(x, "tf32", **out)),
    "narrower": ("fp32", "e4m3", lambda x, **out: tc.convert(x, "e4m3", **out)),
    "wider": ("fp16", "fp32", lambda x, **out: tc.convert(x, "fp32", **out)),
    "quantize": ("fp32", "s8", lambda x, **out: tc.quantize(x, "s8", multiplier=3.0, **out)),
    "dequantize": ("s8", "fp32", lambda x, **out: tc.dequantize(x, multiplier=0.3, **out)),
    "divide": ("fp16", "fp16", lambda x, **out: tc.divide(x, x[::-1], **out)),
    "divide by a part": ("fp32", "fp32", lambda x, **out: tc.divide(x, x[:1], **out)),
    "postprocess": ("fp32", "fp16", lambda x, **out: tc.pto.postprocess(x, "F322F16", **out)),
    "div": ("fp32", "fp32", lambda x, **out: tc.ascend.div(x, x[::-1], **out)),
    "cast": ("fp32", "s32", lambda x, **out: tc.ascend.cast(x, "s32", "CAST_RINT", **out)),
    "quant": ("fp32", "s8", lambda x, **out: tc.ascend.quant(x, 0.3, 1.0, **out)),
    "anti_quant": ("s8", "fp16", lambda x, **out: tc.ascend.anti_quant(x, 0.3, 1.0, **out)),
}


@pytest.mark.parametrize("name", WITH_OUT)
def test_out_may_overlap_the_input(name, engine):
    source, destination, operation = WITH_OUT[name]
    original = patterns(source, size=70_001)
    expected = operation(original, element_flags=True)
    for offset, step in ((8, 1), (0, 1), (12, 1), (8, -1)):
        memory = np.zeros(4 * original.size + 16, np.uint8)
        x = tc.frombuffer(memory[8 : 8 + original.nbytes], source)
        x.codes[:] = original.codes
        out = tc.frombuffer(memory[offset : offset + expected.nbytes], destination)[::step]
        result = operation(x, out=out, element_flags=True)
        assert (out.tobytes(), result.flags) == (expected.tobytes(), expected.flags)
        np.testing.assert_array_equal(result.element_flags, expected.element_flags)


@on_linux
@pytest.mark.parametrize("setting", ["llvm", "llvm-baseline"])
@pytest.mark.sweep(every=2)
def test_generated_code_stays_between_guard_pages(setting):
    program = """
        import ctypes, mmap, os
        from support.operations import *

        def guarded(array, at_end):
            page = mmap.PAGESIZE
            memory = np.frombuffer(mmap.mmap(-1, 4 * page), np.uint8)
            for guard in (0, 3 * page):
                address = ctypes.c_void_p(memory.ctypes.data + guard)
                assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
            start = 3 * page - array.codes.nbytes if at_end else page
            codes = memory[start : start + array.codes.nbytes].view(array.codes.dtype)
            codes[:] = array.codes
            return tc.from_codes(codes, array.format)

        def convert(fmt, **options):
            return lambda x, **out: tc.convert(x, fmt, **options, **out)

        def blocks(fmt):
            return lambda x, **out: tc.block_quantize(x, fmt).dequantize()

        def spread(*arrays):
            return np.broadcast_arrays(*(x.codes for x in arrays))

        def across(fmt):
            def operation(x, **out):
                columns = np.broadcast_to(x.codes, (64, x.size))
                return tc.block_quantize(tc.from_codes(columns, x.format), fmt, axis=0).dequantize()

            return operation

        cases = [
            ("fp32", across("mxfp8")),
            ("fp32", convert("e4m3")),
            ("fp32", convert("hif8", element_flags=True)),
            ("fp32", convert("fp16")),
            ("fp64", convert("e5m2")),
            ("hif8", convert("fp64")),
            ("s16", convert("u4")),
            ("fp16", convert("e2m1", rounding="stochastic", seed=5)),
            ("fp32", lambda x, **out: tc.quantize(x, "u8", multiplier=3.0, **out)),
            ("s8", lambda x, **out: tc.dequantize(x, multiplier=3.0, **out)),
            ("fp32", lambda x, **out: tc.divide(x, x, **out)),
            ("fp32", blocks("mxfp4")),
            ("bf16", blocks("nvfp4")),
            ("bf16", blocks("hif4")),
        ]
        for source, operation in cases:
            for length in range(1, 131):
                x = patterns(source, length, length)
                os.environ["TILECAST_ENGINE"] = "numpy"
                expected = operation(x)
                os.environ["TILECAST_ENGINE"] = sys.argv[1]
                for at_end in (False, True):
                    blank = tc.from_codes(np.zeros(length, expected.codes.dtype), expected.format)
                    result = operation(guarded(x, at_end), out=guarded(blank, at_end))
                    assert fingerprint(result) == fingerprint(expected), (source, length)
                    entered = operation(guarded(x, at_end))
                    assert fingerprint(entered) == fingerprint(expected), (source, length)
        for length in (1, 7, 15, 16, 17, 33):
            x, row, column = (patterns("fp32", n, n) for n in (3 * length, length, 3))
            for at_end in (False, True) * 4:  # often enough to be entered natively
                a, b, c = (guarded(array, at_end) for array in (x, row, column))
                a, c = a.reshape(3, -1), c.reshape(3, 1)
                expected = tc.fma(*(tc.from_codes(y.copy(), "fp32") for y in spread(a, b, c)))
                assert fingerprint(tc.fma(a, b, c)) == fingerprint(expected), length
        print(len(cases))
    """
    assert run_python(program, setting).stdout == "14\n"


@on_linux
@pytest.mark.sweep
def test_more_than_2_to_the_31_elements():
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 12 << 30:
        pytest.skip("needs 12 GiB of memory")
    program = """
        import os
        from support.operations import *

        size = (1 << 31) + 1024

        def check(engine, source, operation, flags):
            os.environ["TILECAST_ENGINE"] = engine
            tail = patterns(source)
            codes = np.zeros(size, tail.codes.dtype)  # pages that are never written cost nothing
            codes[-SIZE:] = tail.codes
            whole, part = operation(tc.from_codes(codes, source)), operation(tail)
            assert whole[-SIZE:].tobytes() == part.tobytes()
            assert whole.flags == part.flags and (flags == bool(part.flags))
            assert not whole.codes[: -SIZE].any() and whole.codes.any()
            print("ok")

        check("numpy", "s8", lambda x: tc.convert(x, "u8"), flags=False)
        check("llvm", "fp32", lambda x: tc.convert(x, "e4m3"), flags=True)
        check("llvm", "bf16", lambda x: tc.quantize(x, "s8", multiplier=3.0), flags=True)
        check("llvm", "fp16", lambda x: tc.divide(x, 3.0), flags=True)
        check("llvm", "bf16", lambda x: tc.block_quantize(x, "mxfp4").elements, flags=True)
    """
    assert run_python(program).stdout == "ok\n" * 5


@on_linux
@pytest.mark.sweep
def test_compiled_kernels_do_not_pile_up():
    program = """
        import gc, itertools, os, numpy as np, tilecast as tc

        def resident_mib():
            gc.collect()
            with open("/proc/self/statm") as stream:
                return int(stream.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

        integers = [fmt for fmt in tc.FORMATS if fmt.is_integer]
        variants = itertools.product(tc.Rounding, (False, True), integers, integers)
        for _ in range(3):
            for rounding, saturate, source, destination in itertools.islice(variants, 300):
                x = tc.from_codes(np.ones(64, source.code_dtype), source)
                tc.convert(x, destination, rounding=rounding, saturate=saturate)
            print(resident_mib())
    """
    full, _, last = map(float, run_python(program, TILECAST_ENGINE="llvm").stdout.split())
    assert last - full < 8  # each kernel that stayed would hold more than 0.1 MiB


@on_linux
def test_an_interrupt_stops_every_thread(engine):
    x, out = np.broadcast_to(np.float64(1), 1 << 31), np.zeros(1 << 31, np.uint8)
    tc.convert(x[:64], "e4m3")

    def interrupt_once_begun(*arguments):
        if out[0]:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.default_int_handler(*arguments)

    previous = signal.signal(signal.SIGALRM, interrupt_once_begun)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        with pytest.raises(KeyboardInterrupt):
            tc.convert(x, "e4m3", out=out)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    written = np.count_nonzero(out[::4096])
    assert tc.convert(x[: 1 << 22], "e4m3").codes.all()
    assert np.count_nonzero(out[::4096]) == written < out[::4096].size // 2


def test_a_kernel_in_a_reference_cycle_is_freed_safely():
    program = """
        import gc, itertools, numpy as np, tilecast as tc

        def convert_in_a_cycle(rounding):
            cycle = []
            try:
                tc.convert(np.ones(64, "f4"), "e4m3", rounding=rounding)
                tc.convert(np.ones(64, "f4"), "e4m3", rounding=rounding, out=cycle)
            except tc.Error as error:  # its traceback holds the kernel
                cycle.append(error)
            return cycle

        cycles = [convert_in_a_cycle(rounding) for rounding in tc.Rounding]
        for source, destination in itertools.product(tc.FORMATS, repeat=2):  # empties the caches
            tc.convert(tc.from_codes([], source), destination)
        del cycles
        print(gc.collect() > 0)
    """
    assert run_python(program, TILECAST_ENGINE="llvm").stdout == "True\n"


@pytest.mark.parametrize("accumulation", ["pto", "h100"])
def test_folds_over_rows_of_any_length(accumulation, monkeypatch):
    """A float route's vector may have more lanes than the integer body's."""
    x = np.random.default_rng(0).standard_normal((3, 70)).astype(np.float16)

    def results(engine):
        monkeypatch.setenv("TILECAST_ENGINE", engine)
        for n in (*range(1, 70, 7), 16, 17, 31, 32, 33, 63):
            yield tc.matmul(x[:, :3], x[:, :n], accumulation=accumulation).tobytes()
            for fmt in ("fp16", "fp32", "fp64"):
                yield tc.sum(tc.convert(x[:, :n], fmt), 0).tobytes()

    assert list(results("llvm")) == list(results("numpy"))


def test_a_fold_that_recurs_takes_each_calls_own_operands(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    rng = np.random.default_rng(0)
    for _ in range(3):
        x = rng.integers(-99, 99, (300, 600)).astype(np.float32)
        for view in (x[:, :300], x[:, 300:], x[:, ::2], x[:, :300].T, x[::-1, :300].astype(">f4")):
            for each in (False, True):
                assert np.array_equal(tc.sum(view, element_flags=each), view.sum(1))
