"""TROWSUM and TCOLSUM: which order each device takes, and saturation."""

import itertools

import numpy as np
import pytest
from support.judge import assert_equals_exact
from support.operations import patterns
from support.sums import IN_NUMPY, worked_terms

import tilecast as tc
from tilecast.ascend import col_sum, row_sum
from tilecast.exact import ascend as twins


@pytest.mark.parametrize(
    ("shape", "options", "code"),
    [
        ((1, 256), {}, 0xC31BB6DA),
        ((32, 256), {}, 0xC31BB6DA),
        ((1, 256), {"device": "a2"}, 0xC31BB6DE),
        ((32, 256), {"device": "a3"}, 0xC31BB6D8),
        ((32, 256), {"device": "a2", "special_shapes": False}, 0xC31BB6DE),
        ((2, 461), {}, 0xC24B6DB4),
        ((2, 461), {"device": "a2"}, 0xC24B6DC0),
    ],
)
def test_worked_rows(shape, options, code):
    row = worked_terms(shape[1])
    assert row_sum(np.broadcast_to(row, shape), **options).codes.tolist() == [code] * shape[0]
    assert twins.row_sum(row.view(np.uint32), "fp32", rows=shape[0], **options).code == code


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({}, 0xC255B6E0),
        ({"post_update": False}, 0xC255B6DA),
        ({"device": "a2"}, 0xC255B6DA),
        ({"binary": True}, 0xC255B6D8),
        ({"binary": True, "device": "a2"}, 0xC255B6DB),
    ],
)
def test_worked_columns(options, code):
    column = worked_terms(11)
    assert col_sum(column[:, None], **options).codes.tolist() == [code]
    assert twins.col_sum(column.view(np.uint32), "fp32", **options).code == code


@pytest.mark.parametrize("shape", [(64, 128), (32, 256), (16, 512), (8, 1024)])
def test_the_special_shapes_are_for_fp32_alone(shape):
    tiles = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    for x, order in (
        (tiles, "a2-special"),
        (tiles[:, 1:], "a2-row"),
        (tiles.astype("f2"), "a2-row"),
    ):
        assert row_sum(x, "a2").tobytes() == IN_NUMPY[order](np.moveaxis(x, -1, 0)).tobytes()


def test_the_row_orders_mostly_disagree():
    x = np.random.default_rng(0).standard_normal((32, 32, 256), np.float32)
    sums = tc.sum(x), row_sum(x), row_sum(x, "a2"), row_sum(x, "a2", special_shapes=False)
    for a, b in itertools.combinations(sums, 2):
        assert 0.6 < np.mean(a.codes != b.codes) < 0.95


def test_the_tree_gives_the_vendors_printed_sum():
    """From the page of BlockReduceSum."""
    first = [-7.625, 2.529, 7.855, -2.012, -6.52, -6.652, -8.422, -9.914]
    x = np.float16([*first, -4.355, 1.849, 5.406, 1.483, -6.074, -1.897, 8.625, 1.969])
    assert row_sum(x, "a2").codes == tc.sum(x, order="pairwise").codes == 0xCDF1
    assert tc.sum(x).item() == tc.sum(x, order="exact").item() == -23.75


def test_each_step_saturates():
    x = np.array([60000, 60000, -30000, 100], np.float16)
    for device in ("950", "a2"):
        assert row_sum(x, device, saturate=True).codes == 0x7858
        assert row_sum(x, device).item() == np.inf
    assert row_sum([3e38, 3e38], saturate=True).item() == np.inf


def test_negative_zeros():
    zeros = np.full((64, 64), -0.0, np.float32)
    assert row_sum(zeros, "a2").codes[0] == col_sum(zeros).codes[0] == 0x80000000
    assert row_sum(zeros).codes[0] == row_sum(zeros[:, 1:], "a2").codes[0] == 0


@pytest.mark.parametrize("device", ["950", "a2"])
def test_saturating_sums_equal_their_twins(device):
    for length, binary in ((1, False), (1, True), (7, True), (12, False), (140, True)):
        x, options = patterns("fp16", size=8 * length), {"saturate": True, "device": device}
        x.codes[0], tile = 0x7C00, x.reshape(-1, 8)
        columns = tile.codes.T.tolist()
        expected = [twins.col_sum(each, "fp16", binary=binary, **options) for each in columns]
        assert_equals_exact(col_sum(tile, binary, element_flags=True, **options), expected, columns)
        expected = [twins.row_sum(each, "fp16", **options) for each in columns]
        assert_equals_exact(row_sum(tile.T, element_flags=True, **options), expected, columns)


def test_types_and_shapes():
    x = np.full((3, 40), 1000, np.int16)
    assert row_sum(x, keepdims=True).tolist() == [[40000 - 65536]] * 3
    assert col_sum(tc.convert(x, "bf16")).shape == (40,)
    with pytest.raises(
        tc.ArgumentTypeError, match="col_sum takes FP32, FP16, S32 or S16, not BF16"
    ):
        col_sum(tc.convert(x, "bf16"), device="a2")
    with pytest.raises(tc.ArgumentError, match="needs a valid row"):
        row_sum(x[:, :0])
    with pytest.raises(tc.ArgumentError, match="rows and columns"):
        col_sum(x[0])
