"""Text that a program wrote: C initializers, printed arrays, hex dumps and memory files."""

import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.files import random_array

import tilecast as tc

HEX = {"name": "x.hex"}
CODES = {"text_as": "codes"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, fmt, name="x.txt", **options):
    Path(name).write_text(text, encoding="utf-8")
    return tc.load(name, fmt, **options)


def xxd_i(data, declared=True):
    rows = (data[start : start + 12] for start in range(0, len(data), 12))
    body = ",\n".join("  " + ", ".join(f"0x{byte:02x}" for byte in row) for row in rows) + "\n"
    if not declared:
        return body
    return f"unsigned char x_bin[] = {{\n{body}}};\nunsigned int x_bin_len = {len(data)};\n"


@pytest.mark.parametrize(
    ("text", "fmt", "options"),
    [
        ("float x[2]={1,2};", "fp32", {}),
        ("float x[1][2]={{1,2},};", "fp32", {}),
        ("#define N 1\nstatic const float\n  x[N * 2] =\n{1, 2};", "fp32", {}),
        ("float x[SIZE]={1,2};", "fp32", {}),
        ("static constexpr std::size_t N = 2;\nconst float x[N] = {1, 2};", "fp32", {}),
        ("A long run\nfloat u8[]={1,2};", "fp32", {}),
        ("long double x[]={1,2};", "fp64", {}),
        ("int x[]={1,2};", "fp32", {"text_as": "values"}),
        ("short x[]={0x3f80, 0x4000};", "bf16", {}),
        ("tensor([16256, 16384], dtype=torch.int16)", "bf16", CODES),
        ("tensor([1, 2], dtype=torch.int16)", "s32", {}),
        ("# dtype=uint16\n3f80\n4000\n", "bf16", {}),
        ("# scales for dtype=int8\n1.0 2.0\n", "fp32", {}),
        ("A short test\n[1, 2]", "fp32", {}),
        ("float x[]={1,//one\n2/*two*/};", "fp32", {}),
        ("1.0//one\n2.0#two\n", "fp32", {}),
        ("From https://example.org//data\n1.0\n2.0\n", "fp32", {}),
        ("@0 3c00\n@1 4000\n", "fp16", HEX),
        ("// 0x00000000\n@0000_0000\n3c00\n@00000001\n4000\n", "fp16", HEX),
        ("Dump of x\nvalue\n3c00\n4000\n", "fp16", HEX),
        ("A B\n3c00 4000\n", "fp16", {**HEX, "skip_rows": 1}),
        ("0000 3c00\n0002 4000\n", "fp16", {**HEX, "column": 2}),
        ("00003c00 00004000\n", "fp16", {**HEX, "shape": 2}),
    ],
)
def test_one_and_two(text, fmt, options):
    assert read(text, fmt, **options).tolist() == [1, 2]


@pytest.mark.parametrize("comment", ["//minus one", "/*minus one*/", "#minus one", "# 1", "//1"])
@pytest.mark.parametrize("name", ["x.hex", "x.txt"])
def test_a_comment_may_touch_a_code(comment, name):
    assert read(f"bc00{comment}\n3c00\n", "fp16", name).tolist() == [-1, 1]
    assert read(f"fe{comment}\n3c\n", "u8", name).tolist() == [0xFE, 0x3C]


@pytest.mark.parametrize("remark", [";minus", "--minus", "%minus", "!minus", " minus", ":minus"])
@pytest.mark.parametrize("name", ["x.hex", "x.txt"])
def test_a_code_with_any_other_remark_is_not_a_title(remark, name):
    for fmt, first, second in ("fp16", "bc00", "3c00"), ("u8", "fe", "3c"), ("u4", "f", "a"):
        with pytest.raises(tc.FileError, match="line 1"):
            read(f"{first}{remark}\n{second}\n{second}\n", fmt, name)


def test_the_signed_view_of_a_tensor_is_read_as_codes():
    text = repr(np.float16([-1, 2, -0.0]).view(np.int16))
    assert read(text, "fp16", text_as="codes").codes.tolist() == [0xBC00, 0x4000, 0x8000]


@pytest.mark.parametrize(
    ("text", "fmt", "options", "message"),
    [
        ("float x[4]={1,2};", "fp32", {}, r"line 1: .* size \[4\], but lists 2"),
        ("float x[1]={1,2};", "fp32", {"shape": 2}, r"size \[1\], but lists 2"),
        ("Title\nfloat x[4] =\n{1,2};", "fp32", {}, r"line 2: .* size \[4\]"),
        ("#define N 2\nfloat x[N*2]={1,2};", "fp32", {}, r"line 2: .* size \[4\]"),
        ("float x[2]={1, TODO, 2};", "fp32", {}, "'TODO' is not a number"),
        ("const int N = 4;\nfloat x[N]={1,2};", "fp32", {}, r"line 2: .* size \[4\]"),
        ("float x[4U]={1,2};", "fp32", {}, r"size \[4\]"),
        ("float x[N]={0};", "fp32", {}, "but lists 1"),
        ("std::array<float, 4> x{1,2};", "fp32", {}, r"size \[4\]"),
        ("float x[][2]={{1},{2}};", "fp32", {}, r"size \[\]\[2\], but lists 2"),
        ("float x[][2]={1,2,3};", "fp32", {}, "but lists 3"),
        ("float x[2][3]={{1,2},{3,4},{5,6}};", "fp32", {}, "in 3 rows"),
        ("Tensor(shape=[3], dtype=Float32, value= [1.0, 2.0])", "fp32", {}, r"size \[3\]"),
        ("array([1., 2.], shape=(2, 2))", "fp32", {}, r"size \[2\]\[2\]"),
        (xxd_i(bytes(4)).replace("= 4", "= 6"), "u8", {}, "line 4: the length is declared as 6"),
        (xxd_i(bytes(3)), "fp16", {}, "3 bytes, which is not a whole number of FP16"),
        ("[[1, 2],\n [3, 4]", "fp32", {}, "brackets of this list do not match"),
        ("shape: [2, 2]\n[[1, 2], [3, 4]]", "fp32", {}, "line 1: more lists follow this one"),
        ("[2, 2]\n[[1, 2], [3, 4]]", "fp32", {}, "line 1: more lists follow this one"),
        ("float x[0x2 + 2]={1,2};", "fp32", {}, r"size \[4\]"),
        ("int8_t x[]={1, 200};", "s32", {}, "200 does not fit the type int8_t"),
        ("unsigned short x[]={-1};", "s32", {}, "-1 does not fit the type unsigned short"),
        ("float x[][2]={{LOW, HIGH},\n{1, 2}};", "fp32", {}, "line 1: 'LOW' is not a number"),
        # Integers for a float type
        ("tensor([16256, 16384], dtype=torch.int16)", "bf16", {}, "line 1: .* as int16"),
        ("array([56, 64], dtype=int8)", "e4m3", {}, "declared as int8"),
        ("array([16256], dtype='>i2')", "bf16", {}, "declared as >i2"),
        ("[np.int16(16256), np.int16(16384)]", "bf16", {}, "declared as int16"),
        ("Tensor(shape=[1], dtype=Int32, value= [16256])", "bf16", {}, "declared as Int32"),
        (repr(tc.convert([16256], "s16")), "bf16", {}, "declared as S16"),
        ("# dtype=torch.int16\n16256 -16512\n", "bf16", {}, "line 1: .* as int16"),
        ("short x[]={16256};", "bf16", {}, "declared as short"),
        ("std::vector<int16_t> x = {16256};", "bf16", {}, "declared as int16_t"),
        ("unsigned x[]={1065353216};", "fp32", {}, "declared as unsigned"),
        ("uint16_t x[]={0x3f80, 0x4000, 0x4040};", "fp32", {}, "reading it as u16"),
        ("int8_t x[]={0xff, 0x1};", "s32", {}, "reading it as u8"),
        ("bfloat16_t x[]={0x3f80};", "bf16", {}, "may be values rather than codes"),
        # Elements that were left out
        (repr(np.arange(2000.0)), "fp32", {}, "line 1: '...' stands for elements"),
        (str(np.ones((50, 50))), "fp32", {"shape": -1}, "'...' stands for elements"),
        ("float x[]={1, 2,\n/* ... */ 9};", "fp32", {}, "'...' stands for elements"),
        ("1\n# ...\n9\n", "fp32", {}, "line 2: '...' stands for elements"),
        ("\N{HORIZONTAL ELLIPSIS}\n1\n9\n", "fp32", {}, "line 1: .* stands for elements"),
        (" 3c00 4000\n*\n 4200 4400\n", "fp16", HEX, r"line 2: '\*' stands for elements"),
        # Offsets, addresses and headings
        ("0000 3c00 4000\n0004 4200 4400\n", "fp16", HEX, "line 1: '0000' looks like the offset"),
        ("0000 3c00 4000\n0002 4200 4400\n", "fp16", HEX, "offset"),
        ("0000,3c00\n0001,4000\n", "fp16", {"name": "x.csv"}, "offset"),
        ("0010 3c00 4000\n0014 4200 4400\n", "fp16", HEX, "offset"),
        ("0 3c00 4000\n4 4200 4400\n", "fp16", HEX, "offset"),
        ("0000 3c00\n0010 4200\n0020 4400\n", "fp16", HEX, "offset"),
        ("00 3c 40\n02 42 44\n", "u8", HEX, "offset"),
        ("1000 3c00 4000\n1004 4200 4400\n1008 0000 0000", "fp16", {}, "offset"),
        ("0x1000:\t0x3c00\t0x4000\n", "fp16", {}, "offset"),
        ("addr data\n0100 3c00\n0108 4000\n", "fp16", HEX, "line 1: the first column may be"),
        ("3c00\n@0\n4000\n", "fp16", HEX, "line 2: the address @0 would skip or overwrite"),
        ("@0 3c00\n@2 4000\n", "fp16", HEX, "line 2: the address @2 .* is at @1"),
        ("a b\n1 2\n", "u4", HEX, "line 1: 'a' may be a heading"),
        ("c0 c1\n3c 4e\n", "u8", HEX, "line 1: 'c0' may be a heading"),
        ("A B\n3c00 4000\n", "fp16", HEX, "line 1: 'A' may be a heading"),
        ("0 1\n3c00 4000\n", "fp16", HEX, "line 1: '0' may be a heading"),
        ("00003c00 00004000\n", "fp16", HEX, "too wide for the 16 bits"),
        ("0000000000000001\n0000000000000010\n", "u16", {"name": "x.mem"}, "too wide"),
        (" 136000 140000\n", "bf16", {}, "octal"),
        (" 036000 040000\n", "fp32", HEX, "octal"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals(text, fmt, options, message):
    with pytest.raises(tc.FileError, match=message):
        read(text, fmt, **options)


@pytest.mark.parametrize("fmt", ["e2m1", "hif8", "s16", "bf16", "fp32", "fp64"])
def test_the_output_of_xxd_i_reads_like_the_raw_file(fmt):
    array = random_array(fmt, (6, 10))
    tc.save("x.bin", array)
    data = Path("x.bin").read_bytes()
    for declared in (True, False) if array.format.bits > 4 else (True,):
        back = read(xxd_i(data, declared), fmt, shape="6x10")
        assert np.array_equal(back.codes, array.codes)
        assert tc.golden.verify("x.txt", array)


DUMP_COMMANDS = [
    *("xxd", "xxd -e", "xxd -g1", "xxd -b", "xxd -p", "xxd -a", "xxd -i", "xxd -i -u -C"),
    *("hexdump", "hexdump -C", "hexdump -x", "hexdump -d", "hexdump -b", "hexdump -o"),
    *("od", "od -An -v", "od -An -v -b", "od -An -v -to4", "od -tx2", "od -Ax -tx1z", "od -tf4"),
    *("od -Ad -tx4", "od -An -tx2", "od -An -v -tx1", "od -An -v -tx2", "od -An -v -tx8"),
]


@pytest.mark.parametrize("command", DUMP_COMMANDS)
def test_a_real_dump_tool_gives_the_right_codes_or_a_refusal(command):
    if not shutil.which(command.split()[0]):
        pytest.skip("the tool is not installed")
    seeded, was_read = random.Random(command), False
    for data in seeded.randbytes(16), seeded.randbytes(88), seeded.randbytes(8) + bytes(64):
        Path("x.bin").write_bytes(data)
        text = subprocess.check_output([*command.split(), "x.bin"], text=True)
        for name in ("x.txt", "x.hex"):
            for fmt in ("u8", "bf16", "fp32"):
                try:
                    array = read(text, fmt, name, shape=-1)
                except tc.FileError:
                    continue
                assert array.tobytes() == data, (name, fmt, text)
                was_read = True
    assert was_read or not command.startswith(("xxd -i", "od -An -v -tx2"))


@pytest.mark.parametrize("rows", [[[0, 0], [0, 0], [0, 0]], [[0, 2], [0, 4]], [[0, 1], [1, 7]]])
def test_codes_of_one_digit_are_not_offsets(rows):
    text = "".join(f"{a:#x} {b:#x}\n" for a, b in rows)
    assert read(text, "e2m1").codes.tolist() == rows


def test_save_marks_codes_that_look_like_offsets():
    tc.save("x.hex", np.uint16([[0, 9], [1, 8]]))
    assert Path("x.hex").read_text() == "// Every word below is an element.\n0000 0009\n0001 0008\n"
    assert tc.load("x.hex", "u16").tolist() == [[0, 9], [1, 8]]
    tc.save("x.hex", np.uint16([[0, 9], [7, 8]]))
    assert Path("x.hex").read_text() == "0000 0009\n0007 0008\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_text_in_utf_16_is_never_taken_for_raw_data(encoding):
    Path("x.h").write_text("\ufefffloat x[2] = {1.5f, 2.5f};\n", encoding)
    assert tc.load("x.h", "fp16").tolist() == [1.5, 2.5]
    for name in ("x.log", "x.bin"):
        Path(name).write_text("\ufeff" + "1.5\n" * 8, encoding)
        with pytest.raises(tc.FileError, match="looks like text"):
            tc.load(name, "fp16")
        assert tc.load(name, "fp16", kind="text").tolist() == [1.5] * 8


def test_a_damaged_header_file_is_not_taken_for_raw_data():
    Path("x.h").write_text("float x[2] = {1.5f, \0 2.5f};")
    with pytest.raises(tc.FileError, match="is not text"):
        tc.load("x.h", "fp16")


@pytest.mark.parametrize("name", ["x.log", "x.bin"])
@pytest.mark.parametrize("heading", ["weight", "\u6743\u91cd", "\x1b[32mLayer\x1b[0m"])
def test_text_under_a_heading_is_not_taken_for_raw_data(name, heading):
    Path(name).write_text(heading + "\n1.5" * 9, "utf-8")
    with pytest.raises(tc.FileError, match="looks like text"):
        tc.load(name, "e4m3")
    assert tc.load(name, "e4m3", kind="text").tolist() == [1.5] * 9
