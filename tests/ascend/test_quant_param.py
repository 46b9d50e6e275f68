import pickle

import numpy as np
import pytest

import tilecast as tc
from tilecast import ascend
from tilecast.exact import ascend as exact

# scale bits, offset, V2 and V3 mode 0, V3 mode 1, V1
WORKED = [
    (0x3F800000, None, 0x40003F800000, 0x40003F800000, 0x40003F800000),
    (0x3F800000, 1, 70507248484352, 0x40203F800000, 0x40203F800000),
    (0x3F8CCCCD, None, 0x40003F8CC000, 0x40003F8CC000, 70369810369741),
    (0x3E99999A, None, 0x40003E998000, 0x40003E99A000, 0x40003E99999A),
    (0xBE99999A, -1, 0x7FE0BE998000, 0x7FE0BE99A000, 0x7FE0BE99999A),
    (0x3F800FFF, None, 0x40003F800000, 0x40003F800000, 0x40003F800FFF),
    (0x3F801000, None, 0x40003F800000, 0x40003F800000, 0x40003F801000),
    (0x3F801001, None, 0x40003F800000, 0x40003F802000, 0x40003F801001),
    (0x3F803000, None, 0x40003F802000, 0x40003F804000, 0x40003F803000),
    (0x3FFFF000, None, 0x40003FFFE000, 0x400040000000, 0x40003FFFF000),
    (0x7F7FEFFF, None, 0x40007F7FE000, 0x40007F7FE000, 0x40007F7FEFFF),
    (0x7F7FF000, None, 0x40007F7FE000, 0x40007F800000, 0x40007F7FF000),
    (0x007FFFFF, None, 0x4000007FE000, 0x400000000000, 0x4000007FFFFF),
    (0x80400000, None, 0x400080400000, 0x400080000000, 0x400080400000),
    (0x7F800001, None, 0x40007F800000, 0x40007F800000, 0x40007F800001),
    (0x7FFFFFFF, None, 0x40007FFFE000, 0x40007FFFE000, 0x40007FFFFFFF),
    (0x3F800000, 0.5, 0x40003F800000, 0x40003F800000, 0x40203F800000),
    (0x3F800000, 1.5, 0x40403F800000, 0x40403F800000, 0x40403F800000),
    (0x3F800000, 2.5, 0x40403F800000, 0x40403F800000, 0x40603F800000),
    (0x3F800000, -2.5, 0x7FC03F800000, 0x7FC03F800000, 0x7FA03F800000),
    (0x3F800000, 255.5, 0x5FE03F800000, 0x5FE03F800000, 0x5FE03F800000),
    (0x3F800000, -300, 0x60003F800000, 0x60003F800000, 0x60003F800000),
]


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(("bits", "offset", "cut", "rounded", "v1"), WORKED)
def test_worked_values(engine, bits, offset, cut, rounded, v1):
    scale, anything = tc.from_codes([bits], "fp32"), {"allow_nonfinite": True}
    assert ascend.trans_quant_param(scale, offset, **anything).tolist() == [cut]
    assert ascend.trans_quant_param_v2(scale, offset, **anything).tolist() == [cut]
    assert ascend.trans_quant_param(scale, offset, 1, **anything).tolist() == [rounded]
    assert ascend.trans_quant_param_v1(scale, offset, **anything).tolist() == [v1]
    offset_code = np.float32(offset or 0).view(np.uint32)
    assert [exact.trans_quant_param(bits, offset_code, mode) for mode in (0, 1)] == [cut, rounded]


@pytest.mark.parametrize("mode", [0, 1])
def test_random_codes_equal_the_exact_model_and_read_back(engine, mode):
    rng = np.random.default_rng(mode)
    scales = rng.integers(0, 1 << 32, 1500, np.uint32)
    scales[::2] = scales[::2] & ~np.uint32(0xFFF)
    offsets = (rng.integers(-1100, 1100, 1500) / 4).astype(np.float32)
    offsets[:5] = np.nan, np.inf, -np.inf, 3e38, -1e-40
    words = ascend.trans_quant_param(scales.view(np.float32), offsets, mode, allow_nonfinite=True)
    pairs = zip(scales, offsets.view(np.uint32), strict=True)
    assert words.tolist() == [exact.trans_quant_param(*pair, mode) for pair in pairs]

    fields = ascend.unpack_quant_param(words)
    assert np.array_equal(fields.offset, np.rint(np.nan_to_num(offsets)).clip(-256, 255))
    assert np.array_equal(fields.scale.view(np.uint32), words.astype(np.uint32))
    assert fields.signed.all() and not fields.shift.any() and not fields.unused.any()


def test_unpacks_every_field():
    fields = ascend.unpack_quant_param(1 << 63 | 0x1FF << 37 | 0x13 << 32 | 0x3F801001)
    assert tuple(fields) == (1.0, -1, False, 4, 1 << 63 | 0x1001)
    assert ascend.unpack_quant_param(np.array([[0x3 << 32]], np.int64)).shift.tolist() == [[0]]
    with pytest.raises(TypeError, match="uint64 or int64, not FP32"):
        ascend.unpack_quant_param(ones(1))


@pytest.mark.parametrize(
    ("scale", "offset", "shape"),
    [
        ((1,), None, (1,)),
        ((1,), (5,), (5,)),
        ((1,), (1, 5), (5,)),
        ((5,), (1, 1), (5,)),
        ((5,), (1, 5), (5,)),
        ((1, 5), (1,), (1, 5)),
        ((1, 5), (5,), (1, 5)),
        ((1, 1), (1, 1), (1, 1)),
        ((3, 1), None, (3, 1)),
        ((3, 5), None, (3, 5)),
    ],
)
def test_shapes(scale, offset, shape):
    scales = np.arange(1, 1 + np.prod(scale), dtype=np.float32).reshape(scale)
    offsets = offset and -np.arange(np.prod(offset), dtype=np.float32).reshape(offset)
    words = ascend.trans_quant_param(scales, offsets)
    fields = ascend.unpack_quant_param(words)
    assert (words.shape, words.dtype) == (shape, np.uint64)
    assert np.all(fields.scale == scales)
    assert np.all(fields.offset == (0 if offset is None else offsets))


def test_int64_and_a_strided_out(engine):
    assert ascend.trans_quant_param(1.0, dtype=np.int64).dtype == np.int64
    room = np.full((2, 6), -1, np.int64)
    out = room[:, ::-2]
    assert ascend.trans_quant_param(ones(2, 3), out=out) is out
    assert room.tolist() == [[-1, 0x40003F800000] * 3] * 2


def test_writes_to_a_tensor():
    torch = pytest.importorskip("torch")
    out = torch.zeros(2, dtype=torch.int64)
    assert ascend.trans_quant_param(torch.ones(2), out=out).dtype == np.int64
    assert out.tolist() == [0x40003F800000] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": np.ones(4)}, "scale must be FP32, not FP64"),
        ({"offset": np.ones(4, np.int32)}, "offset must be FP32, not S32"),
        ({"scale": "1.0"}, "expected an array or a number, not '1.0'"),
        ({"out": np.zeros(4, np.uint32)}, "out must be uint64 or int64"),
        ({"out": [0] * 4}, "out must be an array"),
        ({"out": np.zeros((1, 4), np.uint64)}, "result's shape"),
        ({"out": np.zeros(5, np.uint64)}, "result's shape"),
        ({"out": np.broadcast_to(np.uint64(0), 4)}, "writable"),
        ({"storage_format": "FRACTAL_NZ"}, "stored as ND"),
        ({"storage_format": ("ND", "ND", "NCHW")}, "stored as ND"),
        ({"scale": ones(0)}, "n > 0"),
        ({"scale": ones(3, 0)}, "n > 0"),
        ({"scale": ones()}, "shape"),
        ({"scale": ones(1, 1, 4)}, "shape"),
        ({"offset": ones(0)}, "n > 0"),
        ({"offset": ones(4, 1)}, "shape"),
        ({"offset": ones(3)}, "does not fit"),
        ({"offset": ones(1, 3)}, "does not fit"),
        ({"scale": ones(1, 1), "offset": ones(4)}, "does not fit"),
        ({"scale": ones(2, 4), "offset": ones(4)}, "no offset"),
        ({"scale": ones(2, 4), "device": "a2"}, "needs the 950"),
        ({"device": "310b"}, "unknown device"),
        ({"scale": ones(2, 4), "device": "310p"}, "needs the 950"),
        ({"round_mode": 2}, "round_mode must be 0"),
        ({"round_mode": "1"}, "round_mode must be 0"),
    ],
)
def test_both_forms_refuse_with_161002(change, message):
    out = np.zeros(4, np.uint64)
    arguments = {"scale": ones(4), "offset": None, "round_mode": 0, "out": out} | change
    assert ascend.get_workspace_size(**arguments) == (161002, 0, None)
    with pytest.raises(tc.ArgumentError, match=message) as caught:
        ascend.trans_quant_param(**arguments)
    assert caught.value.status == 161002
    assert not out.any()


@pytest.mark.parametrize(
    ("scale", "offset", "message"),
    [
        ([1, np.nan], None, "scale has nan at index 1"),
        ([1, 1], [-1e39], "offset has -inf at index"),
    ],
)
def test_values_are_refused_by_the_second_phase(scale, offset, message):
    out = np.zeros(2, np.uint64)
    status, _, executor = ascend.get_workspace_size(scale, offset, 0, out)
    assert (status, ascend.execute(executor)) == (0, 161002)
    with pytest.raises(ascend.StatusError, match=message) as caught:
        ascend.trans_quant_param(scale, offset, out=out)
    assert caught.value.status == 161002
    assert not out.any()


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("shape", [(2,), (1, 2)])
def test_buffers_may_be_filled_between_the_phases(shape, step):
    scale, offset = np.full((2, *shape[:-1], 2 * step), np.nan, np.float32)[..., ::step]
    out = np.zeros(shape, np.uint64)
    status, _, executor = ascend.get_workspace_size(scale, offset, 0, out, device="310p")
    scale[...], offset[...] = [1, 0.5], [1, 0]
    assert (status, ascend.execute(executor)) == (0, 0)
    assert out.ravel().tolist() == [0x40203F800000, 0x40003F000000]


def test_only_trans_quant_param_knows_the_310p():
    assert ascend.trans_quant_param([1], device="Ascend310P").tolist() == [0x40003F800000]
    with pytest.raises(tc.ArgumentError, match="only TransQuantParam"):
        ascend.cast([1.0], "fp16", device="310p")


def test_a_missing_argument_is_161001_and_comes_first():
    assert ascend.get_workspace_size(None, None, 7, np.zeros(1)).status == 161001
    assert ascend.get_workspace_size(np.ones(1), None, 7, None).status == 161001
    with pytest.raises(ascend.StatusError, match="scale is required.*161001") as caught:
        ascend.trans_quant_param(None)
    assert pickle.loads(pickle.dumps(caught.value)).status is ascend.Status.PARAM_NULLPTR
    with pytest.raises(ascend.StatusError, match="dtype must be"):
        ascend.trans_quant_param(1.0, dtype="int32")


def test_the_second_phase_reads_and_writes_once():
    scale, out = ones(2), np.zeros(2, np.uint64)
    status, size, executor = ascend.get_workspace_size(scale, [1], 1, out)
    assert (status, size, out.any()) == (0, 0, False)
    scale[1] = 0.3
    assert ascend.execute(executor) == 0
    assert out.tolist() == [0x40203F800000, 0x40203E99A000]
    assert ascend.execute(executor) == 161002
    assert ascend.execute(None) == 161001

    executor = ascend.get_workspace_size(scale, None, 0, out).executor
    scale[0] = np.inf
    assert ascend.execute(executor) == 161002
    assert out[0] == 0x40203F800000


def test_v1_pads_and_repeats_nothing():
    one, signed = 0x3F800000, 1 << 46
    assert ascend.trans_quant_param_v1([1], [2, 3]).tolist() == [
        one | signed | 2 << 37,
        3 << 37,
        *[0] * 14,
    ]
    words = ascend.trans_quant_param_v1(ones(17), [-(2**31)]).tolist()
    assert words == [one | signed | 256 << 37, *[one | signed] * 16, *[0] * 15]


@pytest.mark.parametrize(
    ("scale", "offset"),
    [(None, None), ([], None), (1, []), (np.inf, None), (1, np.nan), (1, 2**31), (1, -np.inf)],
)
def test_v1_refuses_with_161002(scale, offset):
    with pytest.raises(ascend.StatusError, match="161002"):
        ascend.trans_quant_param_v1(scale, offset)
