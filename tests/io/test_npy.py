import pickle

import en_dtypes
import ml_dtypes
import numpy as np
import pytest
from support.files import random_array

import tilecast as tc
from tilecast.io.reading import open_source


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.npy"


def write_npy(path, header, data=b"", version=b"\1\0"):
    length = len(header).to_bytes(2 if version[0] == 1 else 4, "little")
    path.write_bytes(b"\x93NUMPY" + version + length + header.encode() + data)


@pytest.mark.parametrize("dtype", ["<f2", ">f4", ">f8", "i1", ">i2", "<u4", ">u8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_what_numpy_writes(path, dtype, order, version):
    values = np.arange(60).reshape(3, 4, 5).astype(dtype, order=order)
    with open(path, "wb") as stream:
        np.lib.format.write_array(stream, values, version)
    array = tc.load(path)
    assert array.format == tc.get_format(values.dtype)
    assert array.tolist() == values.tolist()
    assert tc.load(path, valid=(2, 3, 2)).tolist() == values[:2, :3, :2].tolist()
    with open_source(path) as source:
        assert np.array_equal(np.concatenate(list(source.pieces(7))), array.codes.ravel())


@pytest.mark.parametrize(
    "dtype",
    [
        *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2),
        *(ml_dtypes.float6_e2m3fn, ml_dtypes.float4_e2m1fn, ml_dtypes.int4, en_dtypes.hifloat8),
    ],
)
def test_a_lost_dtype_comes_from_the_caller_or_the_name(path, dtype):
    values = np.array([[1, -2, 3], [4, 0, -6]], np.float32).astype(dtype)
    np.save(path, values)
    with pytest.raises(tc.FileError, match=r"lost its dtype.*give the type"):
        tc.load(path)
    assert tc.load(path, dtype).tolist() == [[1, -2, 3], [4, 0, -6]]
    for wrong in ("tf32", "fp16", "u8"):
        with pytest.raises(tc.FileError, match="NumPy saves no"):
            tc.load(path, wrong)
    named = path.rename(path.with_name(f"w_{np.dtype(dtype).name}.npy"))
    assert tc.load(named).format == tc.get_format(dtype)


@pytest.mark.parametrize("fmt", tc.FORMATS, ids=str)
def test_numpy_opens_what_we_write(path, fmt):
    array = random_array(fmt, (3, 5))
    tc.save(path, array)
    loaded = np.load(path)
    assert (loaded.shape, loaded.tobytes()) == ((3, 5), array.codes.tobytes())
    if loaded.dtype.kind != "V":
        assert loaded.dtype == array.to_numpy().dtype or fmt.name == "FP16"


def test_integers_may_hold_codes(path):
    np.save(path, np.array([0x3F80, -0x4080], np.int16))
    assert tc.load(path, "bf16").tolist() == [1, -1]
    for wrong in ("fp16", "u16", "fp32", "hif8"):
        with pytest.raises(tc.FileError, match="holds S16, not"):
            tc.load(path, wrong)


def test_booleans_are_read_as_u8(path):
    np.save(path, np.array([[True, False], [False, True]]))
    assert (tc.load(path).format.name, tc.load(path).tolist()) == ("U8", [[1, 0], [0, 1]])


def test_bytes_of_a_4_bit_type_need_their_packing(path):
    np.save(path, np.array([[1, 2], [3, 4]], np.uint8))
    with pytest.raises(tc.FileError, match="one U4X2 element each or two"):
        tc.load(path, "u4")
    assert tc.load(path, "u4", packing="unpacked").tolist() == [[1, 2], [3, 4]]
    assert tc.load(path, "u4", packing="rows").tolist() == [[1, 0, 2, 0], [3, 0, 4, 0]]
    assert tc.load(path, "u4", packing="rows", shape="2x3").tolist() == [[1, 0, 2], [3, 0, 4]]


@pytest.mark.parametrize("suffix", [".npy", ".safetensors", ".csv"])
@pytest.mark.parametrize("fmt", ["e2m1", "bf16"])
@pytest.mark.parametrize(
    "options",
    [
        {"layout": "nz"},
        {"layout": "dn", "row_stride": 8},
        {"packing": "rows", "nibble_order": "high-first"},
        {"packing": "flat"},
    ],
)
def test_every_kind_of_file_takes_a_layout(tmp_path, suffix, fmt, options):
    array, path = tc.convert(random_array(fmt, (5, 7)), fmt), tmp_path / f"x{suffix}"
    tc.save(path, array, **options)
    assert np.array_equal(tc.load(path, fmt, shape=(5, 7), **options).codes, array.codes)


def test_an_npy_file_is_known_under_any_name(tmp_path):
    with open(tmp_path / "x.bin", "wb") as stream:
        np.save(stream, np.float32([1, 2]))
    assert tc.load(tmp_path / "x.bin", "fp32").tolist() == [1, 2]
    assert tc.load(tmp_path / "x.bin", "fp32", kind="raw").size == 34


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(path):
    witness = path.with_name("witness")
    np.save(path, np.array([MakesAFile(witness)]), allow_pickle=True)
    path.with_suffix(".pkl").write_bytes(pickle.dumps(MakesAFile(witness)))
    for name in (path, path.with_suffix(".pkl")):
        with pytest.raises(tc.FileError, match="never loaded"):
            tc.load(name, "u8")
    assert not witness.exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_what_torch_saves_is_not_read_as_raw_data(tmp_path, zipped):
    torch = pytest.importorskip("torch")
    torch.save(torch.zeros(4), tmp_path / "x.bin", _use_new_zipfile_serialization=zipped)
    with pytest.raises(tc.FileError, match="is a pickle"):
        tc.load(tmp_path / "x.bin", "u8")


@pytest.mark.parametrize(
    ("description", "shape", "size", "message"),
    [
        ("'<f4'", "(3,)", 8, "is cut short"),
        ("'<f4'", "(1,)", 8, "more than one array"),
        ("'<c8'", "(1,)", 8, "'<c8' is not a PTO type"),
        ("'<U1'", "(1,)", 4, "is not a PTO type"),
        ("[('a', '<f4')]", "(1,)", 4, "holds records"),
        ("'<f4'", "(-1,)", 4, "no negative axis"),
        ("'<f4'", "(1.0,)", 4, "must be integers"),
        ("'<f4'", f"(0, {2**70})", 0, "the limit is 2.56 elements"),
        ("'<f4'", "(" + "1," * 17 + ")", 4, "17 axes; the limit is 16"),
        ("'<f4'", "(" * 3000, 4, "header is damaged"),
        ("str(1)", "(1,)", 4, "header is damaged"),
        ("'<f4'" + " " * 10_000, "(1,)", 4, "the limit is 10,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_header_is_refused(path, description, shape, size, message):
    header = f"{{'descr': {description}, 'fortran_order': False, 'shape': {shape}}}\n"
    write_npy(path, header, bytes(size))
    with pytest.raises(tc.FileError, match=message):
        tc.load(path)


def test_a_file_from_python_2(path):
    write_npy(path, "{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }\n", b"\1\2")
    assert tc.load(path).tolist() == [[1, 2]]


@pytest.mark.parametrize("suffix", [".bin", ".npy", ".safetensors", ".txt"])
@pytest.mark.parametrize(("exponent_bits", "fraction_bits"), [(3, 4), (6, 9)])
def test_a_format_of_the_users_own(tmp_path, suffix, exponent_bits, fraction_bits):
    fmt = tc.define_format("mine", exponent_bits=exponent_bits, fraction_bits=fraction_bits)
    array = tc.convert(random_array(fmt, 50), fmt)
    tc.save(tmp_path / f"x{suffix}", array)
    assert tc.load(tmp_path / f"x{suffix}", fmt).tobytes() == array.tobytes()
