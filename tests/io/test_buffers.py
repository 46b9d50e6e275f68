"""The placement options of `tobytes` and `frombuffer`."""

import random

import numpy as np
import pytest
from support.files import stored_by_formula

import tilecast as tc

LAYOUTS = ["ND", "DN", "NZ", "ZN", "ZZ", "NZT"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_follow_the_formulas(layout):
    values = np.arange(1, 1 + 2 * 17 * 35, dtype=np.uint32).reshape(2, 17, 35)
    data = tc.asarray(values.astype(">u4")).tobytes(layout=layout)
    assert np.frombuffer(data, "<u4").tolist() == stored_by_formula(values, layout, 8)
    assert np.array_equal(tc.frombuffer(data, "u32", values.shape, layout=layout).codes, values)


def test_worked_values():
    x = tc.from_codes([[1, 2, 3], [4, 5, 6]], "u4")
    for options, expected in [
        ({}, "214365"),
        ({"packing": "rows"}, "21035406"),
        ({"packing": "unpacked"}, "010203040506"),
        ({"nibble_order": "high-first"}, "123456"),
        ({"layout": "DN"}, "415263"),
        ({"row_stride": 6}, "210300540600"),
        ({"shape": "3x4", "valid": "2x2"}, "210054000000"),
    ]:
        assert x.tobytes(**options).hex() == expected
    assert tc.frombuffer(b"\xf8\x07\x0f", "s4", packing="unpacked").tolist() == [-8, 7, -1]
    assert tc.frombuffer(b"\1\2\0\3\4", "u8", "-1x2", row_stride=3).tolist() == [[1, 2], [3, 4]]
    assert tc.asarray(np.uint8(7)).tobytes(layout="ND") == b"\7"


def test_they_equal_save_and_load(tmp_path):
    rng, path = random.Random(3), tmp_path / "x.bin"
    for _ in range(150):
        fmt = tc.get_format(rng.choice(["e2m1", "s4", "hif8", "bf16", "fp32", "u64"]))
        shape = [rng.randrange(40) for _ in range(2)]
        shape = [rng.randrange(1, 3)] * rng.randrange(2) + shape
        raw = np.frombuffer(rng.randbytes(8 * int(np.prod(shape))), np.uint64)
        x = tc.from_codes((raw >> np.uint64(64 - fmt.bits)).reshape(shape[::-1]), fmt).T
        options = {
            "shape": [size + rng.randrange(3) for size in shape],
            "valid": [rng.randint(0, size) for size in shape] if rng.random() < 0.5 else shape,
            "layout": rng.choice(LAYOUTS),
            "packing": rng.choice(["flat", "rows", "unpacked"]),
            "nibble_order": rng.choice([None, "high-first"]),
        }
        if options["layout"] in ("ND", "DN"):
            options["row_stride"] = rng.choice([None, 45])
        else:
            options["fractal"] = rng.choice([None, 16, "16x2"])
        tc.save(path, x, **options)
        assert x.tobytes(**options) == path.read_bytes(), options
        back = tc.frombuffer(path.read_bytes(), fmt, **options)
        assert np.array_equal(back.codes, x.codes[tuple(map(slice, options["valid"]))]), options


@pytest.mark.parametrize(
    ("data", "name", "options", "message"),
    [
        (bytes(32), "fp16", {"shape": (4, 4), "layout": "NZ"}, "take 512 with its padding"),
        (bytes(512), "fp16", {"layout": "NZ"}, "needs a shape of rows and columns"),
        (bytes(8), "u8", {"row_stride": 4}, "needs a shape of rows and columns"),
        (bytes(9), "fp16", {"shape": "2x2"}, "holds 9 bytes"),
        (bytes(8), "u8", {"shape": (2, 4), "valid": (3, 4)}, "does not lie within"),
        (b"\x21", "u4", {"packing": "unpacked"}, "too wide"),
        (bytes(8), "u4", {"packing": "tight"}, "use flat, rows, unpacked"),
    ],
)
def test_a_buffer_that_does_not_fit_is_refused(data, name, options, message):
    with pytest.raises(tc.ArgumentError, match=message):
        tc.frombuffer(data, name, **options)
