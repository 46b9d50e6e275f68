"""The quick way through clean text gives what the general reader gives."""

import random
import tracemalloc

import numpy as np
import pytest

import tilecast as tc
from tilecast.io.text import reading

USUAL = ["1", "2", "0", "-0", "10", "1.5", ".5", "5.", "-2e1", "+1E+1"]
ODD = [
    *("nan", "-NaN", "inf", "0x1p1", "1.5f", "1,5", "e", "-", ".", "1e", "1e+", "1.2.3", "1e1e1"),
    *("1e.1", "0x10", "07", '"1"', "", "1e999", "1.250", "#", "--1", "1-1", "1_0", "1:", "\xb2"),
]


def random_table(seeded):
    pick = seeded.choice
    separator, width = pick([",", " ", "\t", "|", ", ", "  ", " ,"]), pick([1, 2, 3])
    text = pick(["", "", "x\n", "\n"])
    for _ in range(pick([1, 2, 3])):
        count = width + (seeded.random() < 0.05)
        cells = [pick(USUAL if seeded.random() < 0.9 else ODD) for _ in range(count)]
        text += pick([""] * 9 + [" ", separator]) + separator.join(cells)
        text += pick(["\n"] * 9 + [separator + "\n", "\n\n", " \n", separator])
    return text


def outcome(path, fmt, options):
    try:
        array = tc.load(path, fmt, **options)
    except tc.Error as error:
        return str(error)
    return array.shape, array.tobytes()


def test_both_readers_give_the_same_array_or_message(tmp_path, monkeypatch):
    path, seeded = tmp_path / "x.csv", random.Random(0)
    cases = [("1.0 nan", fmt) for fmt in tc.FORMATS]
    types = ["fp16", "fp64", "hif8", "e2m1", "e8m0", "s8"]
    cases += [(random_table(seeded), seeded.choice(types)) for _ in range(500)]
    for text, fmt in cases:
        path.write_bytes(text.encode())
        options = seeded.choice([{}, {}, {"shape": -1}, {"skip_rows": 1}, {"separator": ","}])
        monkeypatch.setattr(reading, "_PIECE_CHARACTERS", seeded.choice([1, 5, 1000]))
        quick = outcome(path, fmt, options)
        with monkeypatch.context() as patch:
            patch.setattr(reading, "_read_clean", lambda *_: None)
            assert outcome(path, fmt, options) == quick, text


@pytest.mark.parametrize(("rows", "separator"), [(1, ","), (512, " "), (1 << 17, "\t")])
def test_a_large_table_needs_little_memory(tmp_path, monkeypatch, rows, separator):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    path, values = tmp_path / "x.txt", np.random.default_rng(0).normal(size=1 << 17)
    np.savetxt(path, values.reshape(rows, -1), delimiter=separator, header="weights")
    tracemalloc.start()
    try:
        array = tc.load(path, "fp64")
        assert tracemalloc.get_traced_memory()[1] < 5 * path.stat().st_size
    finally:
        tracemalloc.stop()
    assert np.array_equal(array, values.reshape(rows, -1).squeeze())
