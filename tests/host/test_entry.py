"""A call that is repeated is entered natively, and must not be told from one that is not."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support.operations import fingerprint, patterns
from support.process import run_python
from support.sums import IN_NUMPY

import tilecast as tc
from tilecast.ops.registry import OPERATIONS

pytest.importorskip("llvmlite")

CALLS = {
    "convert": lambda x: tc.convert(x, "e4m3"),
    "stochastic": lambda x: tc.convert(x, "bf16", rounding="stochastic", seed=(1 << 64) - 1),
    "quantize": lambda x: tc.quantize(x, "s8", multiplier=0.3, zero_point=-2),
    "add": lambda x: tc.add(x, x, rounding="rtp"),
    "number first": lambda x: tc.divide(0.1, x),
    "fma": lambda x: tc.fma(x, 3, x),
}


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")


def learn(call, *arguments):
    for _ in range(20):
        call(*arguments)


def is_native(call, *arguments, wrappers=0):
    """Whether the call runs no Python below the public function."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call(*arguments)
    finally:
        sys.setprofile(None)
    return len(names) == 2 + wrappers


@pytest.mark.parametrize("name", CALLS)
def test_any_array_gives_what_the_first_call_would(name, monkeypatch):
    call, whole = CALLS[name], patterns("fp32", size=140_000)
    x = whole.to_numpy()
    arrays = [
        *(x[1 : 1 + size] for size in (*range(70), 8191, 16_385, 65_536, 139_999)),
        *(x[:60].reshape(3, 4, 5), x[:60].reshape(6, 10).T, x[:99:3], x[7:8].reshape(())),
        *(x[:50].astype(">f4"), x[:50].view(np.int32), x[:50].view(np.float16)),
        *(whole[:77], tc.from_codes(whole.codes[:77], "s32")),
        np.frombuffer(bytes(1) + x[:40].tobytes(), np.float32, offset=1),
    ]
    if name == "number first":  # an integer format refuses 0.1
        arrays = [array for array in arrays if not tc.asarray(array).format.is_integer]
    learn(call, x[:9])
    assert is_native(call, x[:33])
    found = [[call(array) for _ in range(2)] for array in arrays]
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    assert not is_native(call, x[:33])
    for array, results in zip(arrays, found, strict=True):
        expected = call(array)
        for result in results:
            assert (result.format, result.shape) == (expected.format, expected.shape)
            assert fingerprint(result) == fingerprint(expected)


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_is_entered_natively(name):
    record = OPERATIONS[name]
    x = np.arange(1, 41).astype(np.int8 if name == "dequantize" else np.float32)
    arguments = [x] * len(record.operands) + ["s8"] * record.takes_format
    function = getattr(tc, name)
    first = function(*arguments)
    learn(function, *arguments)
    assert is_native(lambda: function(*arguments))
    assert fingerprint(function(*arguments)) == fingerprint(first)


@pytest.mark.parametrize("each", [False, True])
@pytest.mark.parametrize("kind", ["nothing", "Array", "values", "codes"])
def test_out_and_element_flags(kind, each):
    def call(x, out):
        return tc.convert(x, "fp16", element_flags=each, out=out)

    def room(size):
        codes = np.full(size, 7, np.uint16)
        stale = tc.Array(codes, tc.get_format("fp16"), 0xFF, np.zeros(size, np.uint8))
        return codes, {"Array": stale, "values": codes.view("f2"), "codes": codes}.get(kind)

    whole = patterns("fp32", size=70_001)
    learn(call, whole[:5], room(5)[1])
    assert is_native(call, whole[:9], room(9)[1])
    for size in (1, 15, 33, 70_001):
        x, (codes, out) = whole[:size], room(size)
        expected = tc.convert(x.codes.astype(">u4").view(">f4"), "fp16", element_flags=each)
        result = call(x, out)
        assert (result is out) == (kind == "Array") and result.codes.dtype == np.uint16
        assert np.shares_memory(result.codes, codes) == (out is not None)
        assert (result.format, fingerprint(result)) == (expected.format, fingerprint(expected))
        np.testing.assert_array_equal(result.element_flags, expected.element_flags)


def test_out_is_checked_every_time():
    def call(a, b, out):
        return tc.add(a, b, out=out)

    memory = np.arange(300, dtype=np.float32)
    x, ones = memory[100:200], np.ones(100, np.float32)
    learn(call, x, ones, np.empty_like(x))
    assert is_native(call, x, ones, x)
    for start in (0, 1, 99, 100, 101, 199, 200):
        memory[:] = range(300)
        assert call(ones, x, memory[start : start + 100]).tolist() == list(range(101, 201))
    frozen = np.frombuffer(bytes(400), np.float32)
    for out, cause in ((frozen, "read-only"), (ones[:99], "shape"), (memory, "shape")):
        with pytest.raises(tc.ArgumentError, match=cause):
            call(x, ones, out)
    assert not frozen.any()


VIEWS = {
    "row": lambda x: (x, x[3]),
    "column": lambda x: (x[:, 5:6], x),
    "both": lambda x: (x[:, :1], x[2]),
    "corner": lambda x: (x[1:9, 2:7], x[:8, :5]),
    "upside down": lambda x: (x[::-1], x),
}


@pytest.mark.parametrize("shape", [(10, 37), (300, 301)])
@pytest.mark.parametrize("name", VIEWS)
def test_broadcast_and_strided_operands(name, shape):
    def call(a, b):
        return tc.subtract(a, b, element_flags=name == "row")

    rng = np.random.default_rng(0)
    first, *others = rng.integers(-999, 999, (4, *shape)).astype(np.float32)
    learn(call, *VIEWS[name](first))
    assert is_native(call, *VIEWS[name](others[0]))
    for x in (*others, first[:, :-1], first.T, np.asfortranarray(first), first[:9]):
        for _ in range(3):
            a, b = VIEWS[name](x)
            np.testing.assert_array_equal(call(a, b), a - b, strict=True)


SUMMED = {
    "rows": lambda x: x.reshape(24, 461),
    "gaps": lambda x: x.reshape(24, 461)[::-2, 3:],
    "columns": lambda x: x.reshape(2, 461, 12),
    "Fortran's order": lambda x: x.reshape(3, 461, 8).T,  # its result has to be copied
    "a reshaped copy": lambda x: x.reshape(4, 461, 2, 3)[..., :2],
    "one row": lambda x: x[None, :1000],
}


@pytest.mark.parametrize("order", ["pairwise", "a2-row", "950-binary", "950-row", "a2-binary"])
@pytest.mark.sweep(every=5)
def test_a_sum_is_repeated_with_all_its_passes(order):
    def call(x):
        return tc.sum(x, 1, order)

    rng = np.random.default_rng(0)
    for name, view in SUMMED.items():
        for turn in range(24):
            x = view(rng.standard_normal(24 * 461, np.float32).round(turn % 3))
            result = call(x)
            assert result.tobytes() == IN_NUMPY[order](x.swapaxes(0, 1)).tobytes(), name
            assert result.flags == (tc.Flags.NX if turn % 3 else 0)
        if name == ("columns" if "binary" in order else "rows"):
            assert is_native(call, x, wrappers=1)


def test_a_large_sum_is_repeated_on_threads_and_leaks_nothing():
    def call(x):
        return tc.ascend.row_sum(x, "a2")

    first, second = np.random.default_rng(0).standard_normal((2, 600, 461), np.float32)
    learn(call, first)
    assert is_native(call, second, wrappers=1)
    expected, blocks = IN_NUMPY["a2-row"](second.T).tobytes(), sys.getallocatedblocks()
    assert all(call(second).tobytes() == expected for _ in range(300))
    assert sys.getallocatedblocks() - blocks < 150


def test_a_result_may_start_anywhere_in_a_cache_line():
    size = 5000
    x, memory = np.arange(size, dtype=np.float32), np.zeros(4 * size + 200, np.uint8)
    for start in range(1, 65):
        memory[:] = 0xEE
        out = memory[start : start + 4 * size].view(np.float32)
        out[:] = x
        tc.add(out, x, out=out)  # an element that ran twice would be tripled
        assert (out == 2 * x).all() and {*memory[:start], *memory[start + 4 * size :]} == {0xEE}
        codes = memory[start : start + size]
        result = tc.convert(x / 99, "e4m3", rounding="stochastic", seed=1, out=codes)
        whole = tc.convert((x / 99).astype(">f4"), "e4m3", rounding="stochastic", seed=1)
        assert fingerprint(result) == fingerprint(whole)


def test_an_array_of_one_element_is_read_every_time():
    x, one = np.ones(40, np.float32), np.zeros(1, np.float32)
    for step in range(40):
        one[0] = step + 1
        assert tc.multiply(x, one).tolist() == [step + 1] * 40
        assert tc.quantize(x, "s8", multiplier=one).tolist() == [step + 1] * 40


@pytest.mark.parametrize("shape", [(8, 1), (40,), (8, 40)])
def test_a_parameter_for_each_channel(shape):
    def call(k, z):
        return tc.quantize(x, "s8", multiplier=k, zero_point=z)

    x, rng = np.full((8, 40), 2, np.float32), np.random.default_rng(0)
    for step in range(24):
        k, z = rng.integers(1, 30, shape).astype(np.float32), rng.integers(-60, 60, shape, np.int8)
        np.testing.assert_array_equal(call(k, z), x * k + z, err_msg=str(step))
    assert is_native(call, k, z)
    for place, wrong in zip((0, -1, 3, -1, 5), (0, -0.0, -1, np.inf, np.nan), strict=True):
        spoiled = k.copy()
        spoiled.flat[place] = wrong
        with pytest.raises(tc.ArgumentError, match="multiplier must be positive"):
            call(spoiled, z)
    with pytest.raises(tc.ArgumentError, match="zero point"):
        call(k, np.full(shape, 200, np.uint8))


def test_a_float_is_known_by_its_value():
    x = np.ones(40, np.float32)
    learn(tc.multiply, x, float("0.0"))
    assert is_native(lambda: tc.multiply(x, float("0.0")))
    assert set(tc.multiply(x, -0.0).codes) == {1 << 31}


def test_operands_that_are_converted_on_the_way_are_never_read_directly():
    widening = replace(OPERATIONS["add"], read=lambda a, b: [tc.convert(a, "fp64")] * 2)
    x = np.ones(40, np.float16)
    for _ in range(40):
        result = widening.prepared.enter(x, x, None, "rne", False, False, None)
        assert result.tolist() == [2] * 40


def test_operands_of_different_shapes_still_broadcast_or_are_refused():
    x = np.arange(12, dtype=np.float32)
    learn(tc.add, x, x)
    for a, b in ((x, x[:1]), (x[:1], x), (x.reshape(12, 1), x), (x.reshape(3, 4), x[:4])):
        np.testing.assert_array_equal(tc.add(a, b), a + b)
    for b in (x[:11], x.reshape(3, 4)):
        with pytest.raises(tc.ArgumentError, match="broadcast"):
            tc.add(x, b)


def test_what_depends_on_the_elements_is_checked_every_time():
    words, nibbles = np.full(40, 1 << 13, np.uint32), np.ones(40, np.uint8)
    multipliers = np.ones(40, np.float32)
    calls = (
        lambda: tc.convert(tc.from_codes(words, "tf32"), "fp16"),
        lambda: tc.convert(nibbles.view(ml_dtypes.float4_e2m1fn), "fp16"),
        lambda: tc.divide(words, words),
        lambda: tc.quantize(words, "s8", multiplier=multipliers),
    )
    for call in calls:
        learn(call)
    words[5], words[6], nibbles[5], multipliers[5] = 1, 0, 0x10, -1
    for call in calls:
        with pytest.raises(tc.Error):
            call()


def test_options_that_come_and_go_are_not_confused():
    x = np.full(40, 2, np.float32)
    for step in range(300):  # freed numbers leave their addresses to the next ones
        assert tc.multiply(x, step + 0.5).tolist() == [2 * step + 1] * 40
    options = [2.0]
    learn(tc.multiply, x, options)
    options[0] = 3.0
    assert tc.multiply(x, options).tolist() == [6] * 40


def test_no_reference_is_gained_or_lost():
    x, fmt = patterns("fp32"), tc.get_format("e4m3")
    learn(CALLS["convert"], x)
    watched = x, x.codes, fmt, fmt.code_dtype, x.codes.dtype, tc.Array
    out, bytes_ = tc.convert(x, "e4m3"), np.empty(x.shape, np.uint8)
    watched += out, out.codes, bytes_

    def counts():
        gc.collect()
        return [sys.getrefcount(item) for item in watched], sys.getallocatedblocks()

    for step in range(2005):
        if step == 5:
            before, blocks = counts()
        tc.convert(x, "e4m3"), tc.convert(x[::2], "e4m3")
        tc.convert(x, "e4m3", out=out, element_flags=True), tc.convert(x, "e4m3", out=bytes_)
    after, more_blocks = counts()
    assert after == before and more_blocks - blocks < 500


def test_threads_share_the_helpers_and_the_table():
    x = patterns("fp32", size=70_000)
    expected = {name: fingerprint(call(x)) for name, call in CALLS.items()}

    def work(name):
        for step in range(60):
            tc.multiply(x[:9], step + 0.5)  # pushes other calls out of the table
            assert fingerprint(CALLS[name](x)) == expected[name]

    with ThreadPoolExecutor(len(CALLS)) as pool:
        list(pool.map(work, CALLS))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_in_the_middle_of_a_job_gets_helpers_of_its_own():
    program = """
        import os, signal, threading, warnings
        from support.operations import *
        warnings.simplefilter("ignore")  # Python 3.12 advises against this very thing
        x, stop = patterns("fp32", size=1 << 19), threading.Event()
        work = lambda: fingerprint(tc.convert(x, "e4m3"))
        [expected] = {work() for _ in range(20)}

        def keep_busy():
            while not stop.is_set():
                tc.convert(x, "e4m3")

        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(8):
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit({work() for _ in range(3)} != {expected})
            print(os.waitpid(child, 0)[1], work() == expected)
        stop.set()
    """
    assert run_python(program, TILECAST_ENGINE="llvm").stdout == "0 True\n" * 8


def test_a_call_that_is_interrupted_leaves_the_next_ones_right():
    program = """
        import signal
        from support.operations import *
        x = patterns("fp32", size=1 << 18)
        expected = fingerprint(tc.convert(x, "e4m3"))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for turn in range(60):  # the first ones fall among the calls that prepare the entry
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 * (1 + turn % 20))
                while True:
                    tc.convert(x, "e4m3")
            except KeyboardInterrupt:
                assert fingerprint(tc.convert(x, "e4m3")) == expected
        print("ok")
    """
    assert run_python(program, TILECAST_ENGINE="llvm").stdout == "ok\n"


def test_helpers_sleep_when_idle():
    program = """
        import time, numpy as np, tilecast as tc
        tc.convert(np.ones(1 << 20, "f4"), "fp16")
        time.sleep(0.2)
        start = time.process_time()
        time.sleep(0.3)
        print(time.process_time() - start)
    """
    assert float(run_python(program, TILECAST_ENGINE="llvm").stdout) < 0.03


def test_an_interpreter_of_unknown_layout_takes_the_general_way():
    program = """
        import sysconfig
        sysconfig.get_config_vars()["Py_GIL_DISABLED"] = 1
        from support.operations import *
        results = {fingerprint(tc.convert(patterns("fp32"), "e4m3")) for _ in range(30)}
        from tilecast.engine.llvm.objects import LAYOUT_IS_KNOWN
        print(*results, LAYOUT_IS_KNOWN)
    """
    expected = fingerprint(tc.convert(patterns("fp32"), "e4m3"))
    assert run_python(program, TILECAST_ENGINE="llvm").stdout == f"{expected} False\n"


def test_os_environ_replaced_after_the_entry_was_made(monkeypatch):
    call, x = CALLS["convert"], patterns("fp32", size=99).to_numpy()
    learn(call, x)
    expected = fingerprint(call(x))
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(os.environ))
        assert {fingerprint(call(x)) for _ in range(40)} == {expected}
        os.environ["TILECAST_ENGINE"] = "neither"
        with pytest.raises(tc.ArgumentError, match="TILECAST_ENGINE must be"):
            call(x)
    assert is_native(call, x)


@pytest.mark.parametrize("replacement", ["dict(real)", "collections.ChainMap({}, real)"])
def test_os_environ_replaced_before_the_entry_is_made(replacement):
    program = f"""
        import collections, os
        from support.operations import *
        real, x = os.environ, patterns("fp32", size=99)
        os.environ = {replacement}
        results = {{fingerprint(tc.convert(x, "e4m3")) for _ in range(40)}}
        os.environ = real
        results |= {{fingerprint(tc.convert(x, "e4m3")) for _ in range(40)}}
        calls = []
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
        tc.convert(x, "e4m3")
        sys.setprofile(None)
        print(*results, len(calls))
    """
    expected = fingerprint(tc.convert(patterns("fp32", size=99), "e4m3"))
    assert run_python(program).stdout == f"{expected} 1\n"


def test_out_in_a_view_or_a_buffer_is_still_entered_natively():
    x = np.ones(8, np.float32)

    def call(out):
        return tc.add(x, x, out=out)

    learn(call, np.empty_like(x))
    for out in (np.empty(16, np.float32)[8:], np.frombuffer(bytearray(32), np.float32)):
        assert is_native(call, out)
        assert out.tolist() == [2] * 8
