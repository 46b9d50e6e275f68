"""What `convert` takes and what an Array gives back."""

import os
import pickle
import subprocess
import sys
from collections import deque

import en_dtypes
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilecast as tc

VALUES = np.random.default_rng(3).standard_normal((6, 70, 211), dtype=np.float32)
SEEDED = {"rounding": "stochastic", "seed": 1}


def unaligned(values):
    room = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    room[...] = values
    return room


def read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


ARRANGEMENTS = {
    "strided": lambda x: x[::2, 1:, ::3],
    "reversed": lambda x: x[::-1, :, ::-1],
    "transposed": lambda x: x.T,
    "permuted": lambda x: x.transpose(1, 2, 0),
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "read-only": read_only,
    "empty": lambda x: x[:, :0],
    "0-d": lambda x: x[1, 2, 3, ...],
    "scalar": lambda x: x[1, 2, 3],
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_any_arrangement_in_memory(arrangement, dtype, engine):
    x = ARRANGEMENTS[arrangement](VALUES.astype(dtype))
    y = tc.convert(x, "e5m2", element_flags=True)
    plain = VALUES.astype(dtype) if arrangement == "big-endian" else np.array(x, order="C")
    assert y.shape == y.element_flags.shape == x.shape
    assert y.tobytes() == plain.astype(ml_dtypes.float8_e5m2).tobytes()
    np.testing.assert_array_equal(y.element_flags != 0, y.to_numpy() != plain.astype(np.float64))
    assert tc.asarray(x).codes.dtype.isnative
    assert tc.asarray(x).tobytes() == plain.tobytes()


def test_pieces_on_several_threads_join_up(engine):
    x = np.resize(VALUES, (1 << 21) + 77)
    x[-1] = 1e9
    y = tc.convert(x, "fp16", saturate=True)
    np.testing.assert_array_equal(y, x.clip(max=65504).astype(np.float16))
    assert y.flags == tc.Flags.OF | tc.Flags.UF | tc.Flags.NX


@pytest.mark.parametrize(
    ("values", "name", "expected"),
    [
        (0.1, "FP64", 0.1),
        (-3, "S64", -3),
        ([1, 2**63], "U64", [1, 2**63]),
        ([1, 2**64 - 1], "U64", [1, 2**64 - 1]),
        ([[1, 2.5], [2**70, -1]], "FP64", [[1, 2.5], [2**70, -1]]),
        ([], "FP64", []),
        ([np.float32(0.5), 3, ml_dtypes.bfloat16(2)], "FP64", [0.5, 3, 2]),
        ([np.uint64(2**53 + 1), np.int8(-1)], "S64", [2**53 + 1, -1]),
        ([tc.convert([1, 2], "hif8")] * 2, "HiF8", [[1, 2], [1, 2]]),
        (range(3), "S64", [0, 1, 2]),
    ],
)
def test_python_numbers(values, name, expected):
    assert (tc.asarray(values).format.name, tc.asarray(values).tolist()) == (name, expected)


@pytest.mark.parametrize(
    "values",
    [[2**53 + 1, 0.5], [np.array([2**53 + 1]), [0.5]], [-1, 2**63 + 1], 2**70 + 1, 10**400],
)
def test_python_ints_are_never_rounded_on_the_way_in(values):
    with pytest.raises(tc.ArgumentError, match="not an FP64 value"):
        tc.convert(values, "fp32")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("fp64", "f8"), ("tf32", "f4"), ("fp16", "f4"), ("e8m0", "f4"), ("s4", "i1"), ("u64", "u8")],
)
def test_values_come_in_the_narrowest_dtype(name, dtype):
    y = tc.convert([1, 4], name)
    assert y.to_numpy().dtype == np.asarray(y).dtype == dtype
    assert y.to_numpy().tolist() == y.tolist() == [1, 4]


def test_results_go_back_to_other_libraries_without_a_copy():
    for name, export, dtype in (
        ("bf16", tc.Array.to_ml_dtypes, ml_dtypes.bfloat16),
        ("e2m1", tc.Array.to_ml_dtypes, ml_dtypes.float4_e2m1fn),
        ("s4", tc.Array.to_ml_dtypes, ml_dtypes.int4),
        ("fp16", tc.Array.to_ml_dtypes, np.float16),
        ("hif8", tc.Array.to_en_dtypes, en_dtypes.hifloat8),
    ):
        y = tc.convert([-3.0, 1.0], name)
        assert export(y).dtype == dtype
        assert export(y).astype(np.float32).tolist() == [-3, 1]
        assert np.shares_memory(export(y), y.codes)
        assert np.shares_memory(tc.asarray(export(y)).codes, y.codes)
    with pytest.raises(tc.ArgumentTypeError, match="ml_dtypes has no dtype for HiF8"):
        tc.convert(1.0, "hif8").to_ml_dtypes()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e8m0fnu", "uint16", "int64"])
def test_torch_both_ways_without_a_copy(name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[1.0, 2.0], [4.0, 8.0]]).to(getattr(torch, name))
    assert tc.convert(tensor.T, "s8").tolist() == [[1, 4], [2, 8]]
    assert tc.convert(tensor[1, 1], "s8").item() == 8
    back = tc.asarray(tensor).to_torch()
    assert (back.dtype, back.data_ptr()) == (tensor.dtype, tensor.data_ptr())


def test_torch_oddities():
    torch = pytest.importorskip("torch")
    assert tc.convert(torch.ones(2, requires_grad=True), "s8").tolist() == [1, 1]
    assert tc.convert(torch.ones(0, 3), "bf16").to_torch().shape == (0, 3)
    assert tc.convert([1, 2], "bf16")[::-1].to_torch().tolist() == [2, 1]
    pairs = tc.convert([[0.5, -6, 1, 2]], "e2m1").to_torch()
    assert pairs.view(torch.uint8).tolist() == [[0xF1, 0x42]]
    assert tc.asarray(pairs).tolist() == [[0.5, -6, 1, 2]]
    out = torch.zeros(2, dtype=torch.bfloat16)
    tc.convert([1.5, 3], "bf16", out=out)
    assert out.tolist() == [1.5, 3]
    for tensor, message in (
        (torch.ones(2, device="meta"), "on meta"),
        (torch.ones(2).to_sparse(), "sparse"),
        (torch.ones(2, dtype=torch.bool), "unsupported dtype"),
    ):
        with pytest.raises(tc.ArgumentTypeError, match=message):
            tc.asarray(tensor)


def test_nibbles_pack_low_first_across_rows():
    x = tc.from_codes([[1, 2, 3], [4, 5, 6]], "u4")
    assert x.tobytes() == bytes.fromhex("214365")
    assert (x[0].tobytes(), x[0].nbytes) == (bytes.fromhex("2103"), 2)
    assert tc.frombuffer(bytes.fromhex("21f3"), "s4", 3).tolist() == [1, 2, 3]
    assert tc.frombuffer(bytes.fromhex("21f3"), "s4", (-1, 2)).tolist() == [[1, 2], [3, -1]]


@given(st.sampled_from(tc.FORMATS), st.data())
def test_device_bytes_round_trip(fmt, data):
    codes = data.draw(st.lists(st.integers(0, (1 << fmt.bits) - 1), max_size=9))
    raw = tc.from_codes(codes, fmt).tobytes()
    number = sum(code << fmt.bits * index for index, code in enumerate(codes))
    assert raw == number.to_bytes(len(raw), "little")
    assert tc.frombuffer(raw, fmt, len(codes)).codes.tolist() == codes


def test_tofile_writes_tobytes_in_pieces(tmp_path):
    y = tc.convert(np.resize(VALUES, (1201, 1001)), "e2m1").T
    y.tofile(tmp_path / "y.bin")
    assert (tmp_path / "y.bin").read_bytes() == y.tobytes()
    with pytest.raises(tc.FileAccessError, match="No such file"):
        y.tofile(tmp_path / "absent" / "y.bin")
    with pytest.raises(tc.FileAccessError, match="null character"):
        y.tofile("y\0.bin")


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="descriptors have no names here")
def test_a_file_that_is_already_open_keeps_what_it_holds(tmp_path):
    path = tmp_path / "all.bin"
    path.write_bytes(b"<")
    with path.open("ab") as stream:
        tc.from_codes([65], "u8").tofile(f"/dev/fd/{stream.fileno()}")
        program = "import tilecast as tc; tc.from_codes([66], 'u8').tofile('/dev/stdout')"
        subprocess.run([sys.executable, "-c", program], stdout=stream, check=True)
        stream.write(b">")
    assert path.read_bytes() == b"<AB>"


def test_indexing_and_reshaping_keep_element_flags_in_step():
    y = tc.convert([[1, 0.3], [1e9, 2]], "e4m3", saturate=True, element_flags=True)
    assert (y[0, 0].flags, y[0].flags, y[:, 0].flags) == (0, tc.Flags.NX, tc.Flags.OF | tc.Flags.NX)
    assert y.T.reshape(-1).element_flags.tolist() == [0, 0x14, 0x10, 0]
    assert [row.tolist() for row in y] == [[1, 0.3125], [448, 2]]
    assert (float(y[0, 1]), int(y[1, 0]), len(y)) == (0.3125, 448, 2)
    assert y[y != 448].tolist() == [1, 0.3125, 2]
    assert repr(pickle.loads(pickle.dumps(y))) == repr(y.copy()) == repr(y)
    with pytest.raises(tc.ArrayIndexError):
        y[2]
    with pytest.raises(tc.ArgumentError, match="reshape"):
        y.reshape(3)


def test_comparing_values():
    y = tc.convert([[1, -2], [np.nan, 4]], "hif8")
    assert (y[y > 0].tolist(), y[y >= 4].tolist(), y[y < 1].tolist()) == ([1, 4], [4], [-2])
    assert (y <= tc.convert([1, 4], "s8")).tolist() == [[True, True], [False, True]]
    assert (4 in y, 3 in y) == (True, False)


def test_printing():
    assert f"{tc.convert(0.3, 'hif8'):.2f}" == "0.31"
    assert (
        repr(tc.convert([0.3, -1e9], "hif8")) == "Array([0.3125, -inf], format=HiF8, flags=OF+NX)"
    )
    assert repr(tc.from_codes([1, 0x41], "e2m3")) == "Array([0.125, invalid(0x41)], format=E2M3)"
    assert repr(tc.convert(-3, "s4")) == "Array(-3, format=S4X2)"
    assert repr(tc.asarray(np.zeros(10**6, "u1"))).endswith("0], shape=(1000000,), format=U8)")


@pytest.mark.parametrize(
    "make",
    [
        lambda shape: np.zeros(shape, np.uint16),
        lambda shape: np.zeros(shape, ">f2"),
        lambda shape: np.zeros(shape[::-1], np.float16).T,
        lambda shape: np.zeros((*shape, 2), np.float16)[..., 1],
        lambda shape: tc.convert(np.zeros(shape), "fp16"),
    ],
)
def test_out(make, engine):
    out = make(VALUES.shape)
    y = tc.convert(VALUES, "fp16", out=out)
    assert y.tobytes() == tc.asarray(out).tobytes() == VALUES.astype("<f2").tobytes()
    assert y.flags & tc.Flags.NX
    assert (y is out) == isinstance(out, tc.Array)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tc.convert(1.0, "s8", rounding="round"), ValueError, "unknown rounding.*rne.*rto"),
        (lambda: tc.convert(1.0, "s8", rounding=1), TypeError, "three different ways"),
        (lambda: tc.convert(1.0, "s8", rounding=["rne"]), TypeError, "must be a name"),
        (lambda: tc.convert(1.0, "s8", profile="raw"), ValueError, "pto, ocp, ascend"),
        (lambda: tc.convert(1.0, "s8", saturate="off"), TypeError, "True or False"),
        (lambda: tc.convert(1.0, "hif8", rounding="hybrid"), ValueError, "profile ascend"),
        (lambda: tc.convert(np.ones(2, bool), "s8"), TypeError, "unsupported dtype bool.*float32"),
        (lambda: tc.convert([1j], "s8"), TypeError, "unsupported dtype complex128"),
        (lambda: tc.convert("1.5", "s8"), TypeError, "expected an array or a number"),
        (lambda: tc.convert(tc.block_quantize([1.0], "nvfp4"), "bf16"), TypeError, "dequantize"),
        (lambda: tc.convert(None, "s8"), TypeError, "NoneType"),
        (lambda: tc.convert([1.0, None], "s8"), TypeError, "NoneType"),
        (lambda: tc.convert([[1], [2, 3]], "s8"), ValueError, "regular array"),
        (lambda: tc.convert(np.ma.array([1.0]), "s8"), TypeError, "mask"),
        (lambda: tc.from_codes(np.ma.array([1]), "s8"), TypeError, "mask"),
        (lambda: tc.convert(deque([2**53 + 1, 0.5]), "s64"), ValueError, "not an FP64 value"),
        (lambda: tc.from_codes([np.int64(-1), 2**63], "u64"), ValueError, "all fit uint64"),
        (lambda: tc.frombuffer(b"1", "u8", (1,) * 70), ValueError, "dimension"),
        (lambda: tc.asarray([1, 2])[::0], IndexError, "step cannot be zero"),
        (lambda: tc.asarray([1, 2]) == [1, 2, 3], ValueError, "broadcast"),
        (lambda: tc.exact.convert(1.5, "fp32", "e4m3"), TypeError, "one integer.*not a float"),
        (lambda: tc.exact.convert(1, "s8", "e4m3", **SEEDED, index=-1), ValueError, "index must"),
        (lambda: tc.get_format("e4m3").hex(1.5), TypeError, "one integer"),
        (lambda: tc.get_format("e4m3").value([1, 2]), TypeError, "one integer"),
        (lambda: tc.get_format("s8").value([1, 2]), TypeError, "one integer"),
        (lambda: tc.get_format("s8").bit_fields([1, 2]), TypeError, "one integer"),
        (lambda: tc.from_codes([1, 0x100], "e4m3"), ValueError, "0x100 at index 1 is too wide"),
        (lambda: tc.from_codes(np.uint8([16]), "e2m1"), ValueError, "too wide for the 4 bits"),
        (lambda: tc.from_codes([-1], "s64"), ValueError, "is negative"),
        (lambda: tc.from_codes([2**64], "u64"), ValueError, "uint64"),
        (lambda: tc.from_codes([1.0], "e4m3"), TypeError, "must be integers"),
        (lambda: tc.asarray(np.uint8([0x12]).view(ml_dtypes.float4_e2m1fn)), ValueError, "packed"),
        (lambda: tc.frombuffer(b"12345", "fp32"), ValueError, "5 bytes.*not a whole number"),
        (lambda: tc.frombuffer(b"1234", "fp16", (3,)), ValueError, "does not fit the shape"),
        (
            lambda: tc.convert(tc.from_codes([[0, 0], [1, 1]], "tf32"), "s8"),
            ValueError,
            r"\(1, 0\)",
        ),
        (lambda: tc.from_codes([0, 0x80], "e3m2").to_numpy(), ValueError, "index 1 is an invalid"),
        (lambda: tc.exact.convert(0x800, "hf32", "fp32"), ValueError, "invalid HF32"),
        (lambda: tc.convert([1.0], "e4m3", out=np.zeros(1, "i1")), TypeError, "out holds S8"),
        (lambda: tc.convert([1.0], "e4m3", out=np.zeros(2, "u1")), ValueError, "shape"),
        (lambda: tc.convert([1.0], "e4m3", out=np.frombuffer(b"1", "u1")), ValueError, "read-only"),
        (lambda: tc.convert([1.0], "e4m3", out=[0]), TypeError, "not list"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, tc.Error)


def test_a_refused_input_leaves_out_untouched():
    codes, out = np.zeros(200_000, np.uint8), np.full(200_000, 7, np.uint8)
    codes[-1] = 0x40
    with pytest.raises(tc.EncodingError, match="index 199999"):
        tc.convert(tc.from_codes(codes, "e2m3"), "e4m3", out=out)
    assert set(out.tolist()) == {7}


@pytest.mark.parametrize(("name", "value"), [("TILECAST_ENGINE", "gpu"), ("TILECAST_THREADS", "0")])
def test_bad_settings_are_named(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(tc.ArgumentError, match=f"{name} must be"):
        tc.convert(np.zeros(1 << 21, np.float32), "e4m3")


def test_64_bit_integers_of_either_sign_compare_exactly():
    largest = tc.from_codes([2**63 - 1], "s64")
    assert (largest == tc.from_codes([2**63], "u64")).tolist() == [False]
    assert (largest < 2**63).tolist() == [True]
