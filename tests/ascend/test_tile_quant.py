import numpy as np
import pytest
from support.judge import assert_equals_exact
from support.operations import patterns

import tilecast as tc
from tilecast.ascend import tdequant, tquant
from tilecast.exact import ascend as exact


def fp32(*codes):
    return tc.from_codes(codes, "fp32")


def test_tquant_rounds_the_product_first(engine):
    x = np.float32([0.35, 0.45, 0.05])
    assert tquant(x, 10).tolist() == [4, 4, 0]
    assert tc.quantize(x, "s8", multiplier=10).tolist() == [3, 4, 1]
    assert tquant(fp32(0x40200001), 1).tolist() == [3]  # no hop through FP16 before rounding
    assert tquant(fp32(0x41C80000), fp32(0x3DCCCCCD)).tolist() == [2]
    assert tquant([2.5], 1, 1).tolist() == [4]  # the offset comes before rounding


def test_tquant_takes_any_parameters_and_saturates():
    x = np.float32([[np.nan, np.inf, -1e9, 3]] * 3)
    signed = tquant(x, [1, -2, 0], device="a2")
    assert signed.tolist() == [[0, 127, -128, 3], [0, -128, 127, -6], [0, 0, 0, 0]]
    unsigned = tquant(x, 1, [[0], [0.75], [-300]])
    assert unsigned.tolist() == [[0, 255, 0, 3], [0, 255, 0, 4], [0, 255, 0, 0]]
    assert (signed.format.name, unsigned.format.name) == ("S8", "U8")


def test_tdequant_rounds_twice(engine):
    y = tdequant(np.int16([1000]), fp32(0x3E99999A), fp32(0x3DCCCCCD))
    assert y.codes.tolist() == [0x4395FC2A]  # one rounding gives 4395FC29
    assert tdequant(np.int8([[1, 2], [3, 4]]), [2, -1], [0.5, 0]).tolist() == [[1, 3], [-3, -4]]


def test_refusals():
    with pytest.raises(tc.Error, match="S16 or S8"):
        tdequant(np.uint8([1]), 1)
    with pytest.raises(tc.Error, match="FP32"):
        tquant(np.float16([1]), 1)
    with pytest.raises(tc.ArgumentError, match="one value for each row"):
        tquant(np.ones((2, 3), np.float32), [1, 2, 3])
    with pytest.raises(tc.ArgumentError, match="unknown device"):
        tquant([1.0], 1, device="a9")


def test_both_equal_numpy_and_their_twins(engine):
    rng = np.random.default_rng(0)
    scale = np.float32([*rng.normal(0, 9, (13, 1)), [0], [1e-40], [np.inf]])
    offset = np.float32(rng.integers(-40, 600, (16, 1)) / 2.3)
    with np.errstate(all="ignore"):
        x = np.float32(rng.integers(-300, 300, (16, 24)) / 2) / scale
        x[:, :4] = patterns("fp32", size=64).to_numpy().reshape(16, 4)
        q = rng.integers(-(2**15), 2**15, x.shape).astype(np.int16)
        judged = np.rint(x * scale), np.rint(x * scale + offset), (q - offset) * scale
    symmetric, asymmetric = tquant(x, scale, element_flags=True), tquant(x, scale, offset)
    assert np.array_equal(symmetric, np.nan_to_num(judged[0]).clip(-128, 127))
    assert np.array_equal(asymmetric, np.nan_to_num(judged[1]).clip(0, 255))
    assert np.array_equal(tdequant(q, scale, offset), judged[2], equal_nan=True)

    def rows(*arrays):
        columns = np.broadcast_arrays(*(tc.asarray(array).codes for array in arrays))
        return list(zip(*(column.ravel().tolist() for column in columns), strict=True))

    for function, twin, arrays in (
        (tquant, exact.tquant, (x, scale)),
        (tquant, exact.tquant, (x, scale, offset)),
        (tdequant, lambda code, *rest: exact.tdequant(code, "s16", *rest), (q, scale, offset)),
    ):
        expected = [twin(*row) for row in rows(*arrays)]
        assert_equals_exact(function(*arrays, element_flags=True), expected, rows(*arrays))


def test_the_tile_of_maxima():
    x = tc.from_codes([[0xC5FF, 0x4000, *[0] * 30, 0xFC00, 0x7E01], [1] * 32 + [0xFC00, 0]], "fp16")
    ocp, nv = (tc.pto.mx_maxima(x, algorithm=name) for name in ("ocp", "nv"))
    assert (ocp.format.name, ocp.codes.tolist()) == ("BF16", [[0x40BF, 0x7FC0], [0x3380, 0x7F80]])
    assert (nv.format.name, nv.codes.tolist()) == ("FP16", [[0x45FF, 0x7E01], [1, 0x7C00]])
    assert np.array_equal(tc.pto.mx_maxima(x.T, axis=0).codes, ocp.codes.T)


@pytest.mark.parametrize("algorithm", ["ocp", "nv"])
@pytest.mark.parametrize("source", ["fp32", "fp16", "bf16"])
def test_the_maxima_equal_their_twin(source, algorithm):
    x = patterns(source).reshape(8, 128)
    groups = x.codes.reshape(-1, 32).tolist()
    expected = [exact.mx_maximum(group, source, algorithm=algorithm) for group in groups]
    assert tc.pto.mx_maxima(x, algorithm=algorithm).codes.ravel().tolist() == expected
