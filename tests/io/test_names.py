import pytest

import tilecast as tc


def load(folder, name, *arguments, size=4096, **options):
    (folder / name).write_bytes(b"\x11" * size)
    return tc.load(folder / name, *arguments, **options)


@pytest.mark.parametrize(
    ("name", "fmt", "shape"),
    [
        ("golden_0_bfloat16__shape_2x8x128.bin", "BF16", (2, 8, 128)),
        ("x_float8_e4m3fn_shape_64x64.bin", "E4M3", (64, 64)),
        ("W.FLOAT4_E2M1FN_X2.SHAPE-8192.BIN", "E2M1X2", (8192,)),
        ("out-int32-32x32.raw", "S32", (32, 32)),
        ("x_fp32_4x65.bin", "FP32", (1024,)),  # a valid region, perhaps
        ("x_fp32_32x32_16x64.bin", "FP32", (1024,)),
        ("x.hif8", "HiF8", (4096,)),
        ("q_b1_s64_fp16.bin", "FP16", (2048,)),
        ("fp16_reshape_2x3.bin", "FP16", (2048,)),
    ],
)
def test_a_name_gives_type_and_shape(tmp_path, name, fmt, shape):
    array = load(tmp_path, name)
    assert (array.format.name, array.shape) == (fmt, shape)


@pytest.mark.parametrize(
    "name",
    [
        *("x.bin", "first_half.bin", "q_s64.bin", "fp32_to_hif8.bin", "x_to_hif8.bin"),
        *("float_hif8.bin", "x_float8_e4m3.bin", "x_float8_e9m9.bin"),
    ],
)
def test_a_name_that_leaves_the_type_open(tmp_path, name):
    folder = tmp_path / "fp32"
    folder.mkdir()
    with pytest.raises(tc.FileError, match="give the type"):
        load(folder, name)


def test_options_come_before_the_name(tmp_path):
    array = load(tmp_path, "x_fp32_shape_32x32.bin", "u8", shape=(-1, 16))
    assert (array.format.name, array.shape) == ("U8", (256, 16))


def test_a_file_must_fit_the_shape_in_its_name(tmp_path):
    with pytest.raises(tc.FileError, match="does not fit the shape 2x8x128 in its name"):
        load(tmp_path, "golden_0_bfloat16__shape_2x8x128.bin", size=4094)


@pytest.mark.parametrize(
    "shape", ["32x128", "32X128", "32,128", "(32, 128)", "[32 128]", "32 * 128", "-1x128"]
)
def test_spellings_of_a_shape(tmp_path, shape):
    assert load(tmp_path, "x.bin", "u8", shape=shape).shape == (32, 128)


def test_the_limit_on_rank(tmp_path):
    shape = (1,) * 14 + (64, 64)
    assert load(tmp_path, "x.bin", "u8", shape=shape, layout="nz").shape == shape
    with pytest.raises(tc.ArgumentError, match="17 axes; the limit is 16"):
        load(tmp_path, "x.bin", "u8", shape=(1, *shape))


@pytest.mark.parametrize(
    ("name", "message"),
    [("x.npz", "an archive"), ("x.xlsx", "save the sheet as CSV"), ("x.dat", "looks like text")],
)
def test_other_kinds_are_not_read_as_raw_data(tmp_path, name, message):
    (tmp_path / name).write_text("1.5 2.5\n")
    with pytest.raises(tc.FileError, match=message):
        tc.load(tmp_path / name, "fp32")
    assert tc.load(tmp_path / name, "fp32", kind="raw").size == 2


def test_fnuz_set_apart_is_not_taken_for_the_ocp_type(tmp_path):
    (tmp_path / "x_fp8_e4m3_fnuz.bin").write_bytes(b"\x40")
    with pytest.raises(tc.FileError, match="its name leaves it open"):
        tc.load(tmp_path / "x_fp8_e4m3_fnuz.bin")
