import os
import tracemalloc

import numpy as np
import pytest
from support.files import random_array

import tilecast as tc

ROWS = [[0.5, -2.25, 1234.5], [7.0, 0.125, -30000.0]]
CLEAN = "0.5,-2.25,1234.5\n7,0.125,-3e4\n"
UNREAD_ENCODINGS = ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
EUROPEAN = "0,5;-2,25;1234,5\n7;0,125;-3e4\n"


@pytest.fixture
def read(tmp_path):
    def read(content, fmt="fp32", name="x.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tc.load(path, fmt, **options)

    return read


SAVED_FORMS = {
    "clean": CLEAN,
    "no final newline": CLEAN.strip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "dos end": CLEAN + "\x1a",
    **{code: ("\ufeff" + CLEAN).encode(code) for code in ("utf-8", "utf-16-le", "utf-16-be")},
    "utf-16 with a minus sign": CLEAN.replace("-", "\N{MINUS SIGN}").encode("utf-16"),
    "direction marks": CLEAN.replace("-", "\N{LEFT-TO-RIGHT MARK}-"),
    "arabic digits": CLEAN.replace("5", "\N{ARABIC-INDIC DIGIT FIVE}"),
    "em spaces": CLEAN.replace(",", "\N{EM SPACE}"),
    "cp1252": ("Größe,µ,é\n" + CLEAN).encode("cp1252"),
    "gbk": ("甲,乙,丙\n" + CLEAN).encode("gbk"),
    **{repr(mark): CLEAN.replace(",", mark) for mark in (";", "\t", "|", " ", "   ", ", ", ",\t")},
    "aligned by tabs": "0.5\t\t-2.25\t1234.5\n7\t\t0.125\t\t-3e4\n",
    "full width": CLEAN.translate({ord(char): ord(char) + 0xFEE0 for char in "0123456789,.-"}),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "quoted decimal commas": '"0,5","-2,25","1234,5"\n7,"0,125",-3e4\n',
    "grouped by commas": '0.5,-2.25,"1,234.5"\n7,0.125,"-30,000"\n',
    "grouped by points": "0,5;-2,25;1.234,5\n7;0,125;-30.000\n",
    "grouped by spaces": "0,5;-2,25;1\xa0234,5\n7;0,125;-30 000\n",
    "quoted": '"0.5","-2.25","1234.5"\n"7","0.125","-3e4"\n',
    "heading": "a,b,c\n" + CLEAN,
    "headings like codes": "c0,c1,c2\n" + CLEAN,
    "title": "Layer 3, run 2024-01-02\n\nx,y,z\n" + CLEAN,
    "padded title": "Weights,,\nRows:,2,\n,,\nx,y,z\n" + CLEAN + ",,\n",
    "title over spaces": "weights of layer 3\n" + CLEAN.replace(",", " "),
    "sep line": "sep=;\n" + EUROPEAN,
    "blank rows": "\n \n" + CLEAN.replace("\n", "\n\n"),
    "comments": "# 2 3\n" + CLEAN.replace("\n", " // row\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "margin": ",0.5,-2.25,1234.5\n,7,0.125,-3e4\n",
    "pandas": ",0,1,2\n0,0.5,-2.25,1234.5\n1,7.0,0.125,-30000.0\n",
    "row labels": ",x,y,z\nfirst,0.5,-2.25,1234.5\nsecond,7,0.125,-3e4\n",
    "numpy print": "[[ 5.0e-01 -2.25e+00\n   1.2345e+03]\n [ 7. 0.125 -30000.]]\n",
    "python list": str(ROWS),
    "numpy repr": repr(np.float32(ROWS)),
    "torch repr": "tensor([[0.5, -2.25, 1234.5],\n  [7., 0.125, -3e4]], dtype=torch.float16)\n",
    "c declaration": "const float w[2][3] = {\n {0.5, -2.25, 1234.5},\n {7, 0.125, -3e4}\n};\n",
    "c initialiser": "{{0.5f, -2.25f, 1234.5f},\n {7.f, 0x1p-3, -3.0e4f}};\n",
    "fortran": "+.5D0 -2.25D+00 1.2345D3\n7 .125 -3E4\n",
    "markdown": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form):
    assert read(SAVED_FORMS[form]).tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "fmt", "options", "codes"),
    [
        ("0x3C00, 0xbc00, 0x1, 0", "fp16", {}, [0x3C00, 0xBC00, 1, 0]),
        ("code\n3c00\n4000\n7E01\n", "fp16", {}, [0x3C00, 0x4000, 0x7E01]),
        ("ff 0b\n1e a0\n", "hif8", {}, [[0xFF, 0x0B], [0x1E, 0xA0]]),
        ("0b0110 0b1111", "e2m1", {}, [6, 15]),
        ("38\n40\n", "e4m3", {"name": "x.hex"}, [0x38, 0x40]),
        ("f\nab\n1\n", "hif8", {"text_as": "hex"}, [0xF, 0xAB, 1]),
        ("56 0x40", "e4m3", {"text_as": "codes"}, [56, 0x40]),
        ("0xffffffffffffffff", "s64", {}, [2**64 - 1]),
    ],
)
def test_codes(read, content, fmt, options, codes):
    assert read(content, fmt, **options).codes.tolist() == codes


@pytest.mark.parametrize(
    ("content", "fmt", "options", "values"),
    [
        ("1,5\n2,25\n", "fp32", {"decimal": "comma"}, [1.5, 2.25]),
        ("1,5\n2,25\n", "fp32", {"separator": "comma"}, [[1, 5], [2, 25]]),
        ("1,5\n2,25\n", "s8", {}, [[1, 5], [2, 25]]),
        ("a,b\n1,5\n2,25\n", "fp32", {}, [[1, 5], [2, 25]]),
        ("1,5\n2,0625\n", "fp32", {}, [1.5, 2.0625]),
        ("1,250;2\n", "fp32", {"decimal": "."}, [1250, 2]),
        ("1.250;2\n", "fp32", {"decimal": ","}, [1250, 2]),
        ("c0,c1\n10,20\n", "s8", {"text_as": "values"}, [10, 20]),
        ("4000 4040", "fp16", {"text_as": "values"}, [4000, 4040]),
        ('Title\n""\nvalue\n1.5\n2\n', "fp32", {}, [1.5, 2]),
        ("2 3\n1 2 3\n4 5 6\n", "u8", {"skip_rows": 1}, [[1, 2, 3], [4, 5, 6]]),
        ("0,1\n0.5,2\n", "fp32", {"skip_rows": 0}, [[0, 1], [0.5, 2]]),
        ("1 2 3 4\n5 6\n", "u8", {"shape": "2x3"}, [[1, 2, 3], [4, 5, 6]]),
        ("1 2 3 4\n5 6\n", None, {"name": "x_uint8_shape_3x2.txt"}, [[1, 2], [3, 4], [5, 6]]),
        ("1 2\n3 4\n", "u8", {"layout": "dn", "valid": "1x2"}, [[1, 3]]),
        ("Run 7\nname,Value,note\nq proj,1.5,ok\nk,2,\n", "fp32", {"column": "value"}, [1.5, 2]),
        ("name;x\nq;1,5\nk;2\n", "fp32", {"column": 2}, [1.5, 2]),
        ("1.000e+00 -128 127", "s8", {}, [1, -128, 127]),
        ("18446744073709551615 9007199254740993", "u64", {}, [2**64 - 1, 2**53 + 1]),
        ("5.87747e-39 1.70142e38 0.5", "e8m0", {}, [2.0**-127, 2.0**127, 0.5]),
        ("[[1,5],[2,25]]", "fp32", {}, [[1, 5], [2, 25]]),
        ("1,000\n2,500\n", "s32", {"decimal": "point"}, [1000, 2500]),
        ("1,000\n2,500\n", "fp32", {"decimal": "point"}, [1000, 2500]),
        ("1,000\n2,500\n", "s32", {"separator": "comma"}, [[1, 0], [2, 500]]),
        ("1,000.5\n7\n2,500.5\n", "fp32", {}, [1000.5, 7, 2500.5]),
        ("1 000,5\n2 500\n", "fp32", {"separator": "tab"}, [1000.5, 2500]),
        ("010 020\n100 030\n", "s32", {"text_as": "values"}, [[10, 20], [100, 30]]),
        ("@0000\n3c\n", "u8", {"name": "x.mem"}, [0x3C]),
        ('"x" "y"\n"1" 0.5 2\n"2" 1 3\n', "fp32", {"column": 3}, [2, 3]),
        ("0,1,2\n10,20,30\n", "s8", {}, [[0, 1, 2], [10, 20, 30]]),
        ("1000 11 12\n1002 13 14\n1004 15 16", "s16", {"valid": "3x1"}, [[1000], [1002], [1004]]),
        ("1 2", "u8", {"name": "x.dat", "kind": "text"}, [1, 2]),
    ],
)
def test_values(read, content, fmt, options, values):
    assert read(content, fmt, **options).tolist() == values


def test_special_values(read):
    codes = read("inf -Infinity NaN -nan -0 -0.0 1e-999999", "fp16").codes.tolist()
    assert codes == [0x7C00, 0xFC00, 0x7E00, 0x7E00, 0x8000, 0x8000, 0]


@pytest.mark.parametrize(
    ("content", "fmt", "message"),
    [
        ("1,5\n2,25\n", "fp32", "line 1: '1,5' may be two numbers .*--decimal comma"),
        ("1;2\n1,250;2\n", "fp32", "line 2: '1,250' may have a decimal comma .*--decimal point"),
        ("1.250;2\n", "fp32", "line 1: '1.250' may have a decimal point"),
        ("0,5;1.250\n", "fp32", "'1.250' may have a decimal point"),
        ("0.5;2,5\n", "fp32", "'2,5' is not a number with a decimal point"),
        ("4000 4040", "bf16", "'4000' may be a number or a hex code.*--text-as hex"),
        ("38 00 40", "e4m3", "'00' may be a number or a hex code"),
        ("3e80 1000", "s16", "'3e80' may be a number or a hex code"),
        ("0b01 0b10", "bf16", "may be a binary or a hex code"),
        ("c0,c1\n10,20\n", "s8", "'c0' may be a heading or a hex code"),
        ("ff\nab\n1\n", "hif8", "line 1: 'ff' is not a number; for hex codes"),
        ("0x10\n12\n", "u8", "line 2: '12' has no 0x"),
        ("0x10 1.5", "u8", "'1.5' is not a code"),
        ("0x100", "hif8", "'0x100' is too wide for the 8 bits of HiF8"),
        ("0,1,2\n0.5,1,2\n", "fp32", "line 1: 0, 1, 2 may be numbers or the headings"),
        ("index,x\n0,1.5\n1,2.5\n", "fp32", "first column may be an index"),
        (",x\n7,1.5\n3,2.5\n", "fp32", "first column may be an index"),
        ('"x" "y"\n"1" 0.5 2\n"2" 1 3\n', "fp32", "first column may be an index"),
        ("1 2 3\n4 5\n", "u8", "line 2: it has 2 numbers, and line 1 has 3"),
        ("1.0,,3\n4,5,6\n", "fp32", "line 1: a cell is empty"),
        (",2,3.5\n4,5,6\n", "fp32", "line 1: a cell is empty"),
        ("x,y\n1.5,\n2.5,\n", "fp32", "line 2: a cell is empty"),
        ("x\ty\n1.5\t\n2.5\t\n", "fp32", "line 2: a cell is empty"),
        ('x\n""\n1.5\n', "fp32", "line 2: a cell is empty"),
        ("abc,2.5,3\n4,5,6\n", "fp32", "line 1: 'abc' is not a number"),
        ("1,000\n2,500\n", "s32", "line 1: '1,000' may have a decimal comma or one that groups"),
        ("7\n1 000\n", "s32", "line 2: '1 000' may be two numbers or one with grouped digits"),
        ("<0.5\n2.5\n", "fp32", "line 1: '<0.5' is not a number"),
        ("@10\n0x3c\n", "u8", "line 1: the address @10 would skip"),
        ("1.O\n2.5\n", "fp32", "line 1: '1.O' is not a number"),
        ("N/A\n2.5\n", "fp32", "line 1: 'N/A' is not a number"),
        ("1.5\n#DIV/0!\n", "fp32", "line 2: '#DIV/0!' is not a number"),
        ("1.5\n(2.5)\n", "fp32", "line 2: .* is not a number"),
        ("1.5\n1_000\n", "fp32", "line 2: '1_000' is not a number"),
        ("[1.5, ...,\n 2.5]", "fp32", "'...' stands for elements that were left out"),
        ("1.5\n\x1b[2J\n", "fp32", r"'\\x1b\[2J' is not a number"),
        ("1\n\n1.5\n", "s8", "line 3: '1.5' is not a value of S8 .whole numbers from -128 to 127"),
        ("1.000000000000000000000001", "s64", "is not a value of S64"),
        ("128", "s8", "'128' is not a value of S8.*--text-as codes"),
        ("-1", "u64", "is not a value of U64"),
        ("465", "e4m3", "is not a value of E4M3 .they run from -448 to 448"),
        ("inf", "e4m3", "is not a value of E4M3"),
        ("nan", "e2m1", "is not a value of E2M1X2"),
        ("0", "e8m0", "is not a value of E8M0"),
        ("1e39", "e8m0", "is not a value of E8M0"),
        ("", "fp32", "holds no numbers"),
        ("x,y\n\n", "fp32", "holds no numbers"),
        (b"\x00\x00\x80\x3f\x01", "fp32", "is not text"),
        *((CLEAN.encode(code), "fp32", "save it as UTF-8") for code in UNREAD_ENCODINGS),
        ("1\xa0234,5;2\n".encode("cp1252"), "fp32", "line 1: .* save the file as UTF-8"),
        ("\N{EN DASH}1.5\n2.5\n".encode("cp1252"), "fp32", "line 1: .* save the file as UTF-8"),
        ("1.5\n#\u041d/\u0414\n2.5\n".encode("cp1251"), "fp32", "line 2"),
        ("1.5\n10\N{SUPERSCRIPT TWO}\n", "fp32", "line 2: .* is not a number"),
        ("1.5", None, "does not record its type"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_cause(read, content, fmt, message):
    with pytest.raises(tc.FileError, match=message):
        read(content, fmt)


def test_a_column_that_is_not_there(read):
    with pytest.raises(tc.FileError, match=r"no column 'z'.*\['x', 'y'\]"):
        read("x,y\n1,2.5\n", column="z")
    with pytest.raises(tc.FileError, match="2 columns 'x'"):
        read("x,x\n1,2.5\n", column="x")


@pytest.mark.parametrize(
    ("content", "column", "message"),
    [
        ("1,\n2,3.5\n", 2, "line 1: a cell is empty"),
        ("name,x\nq,\nk,3.5\n", 2, "line 2: a cell is empty"),
        ('"x" "y"\n"1" 0.5 2\n', "x", "line 2: its 3 cells do not match the 2 headings"),
        ("a b c\n1 2 3\n4 5\n", "b", "line 3: its 2 cells do not match the 3 headings"),
    ],
)
def test_a_column_neither_loses_a_cell_nor_takes_its_neighbour(read, content, column, message):
    with pytest.raises(tc.FileError, match=message):
        read(content, column=column)


@pytest.mark.parametrize("fmt", tc.FORMATS, ids=str)
def test_every_type_comes_back(tmp_path, fmt):
    array = random_array(fmt, (16, 33))
    for name, notation in [("x.csv", None), ("x.tsv", "codes"), ("x.txt", "hex"), ("x.mem", None)]:
        tc.save(tmp_path / name, array, text_as=notation)
        back = tc.load(tmp_path / name, fmt)
        expected = tc.convert(array, fmt) if name == "x.csv" else array  # one NaN has a spelling
        assert np.array_equal(back.codes, expected.codes)


def test_numpy_reads_what_we_write_and_we_what_it_writes(tmp_path):
    values = np.random.default_rng(0).normal(size=(300, 250)).astype(np.float16)
    tc.save(tmp_path / "x.csv", values)
    assert np.array_equal(np.loadtxt(tmp_path / "x.csv", delimiter=","), values)
    np.savetxt(tmp_path / "x.txt", values[:20], header="weights")
    assert np.array_equal(tc.load(tmp_path / "x.txt", "fp16"), values[:20])


def test_text_past_the_limit_is_refused_unread(tmp_path):
    path = tmp_path / "x.txt"
    path.write_text("1\n")
    tc.load(path, "u8")
    os.truncate(path, (64 << 20) + 1)
    tracemalloc.start()
    try:
        with pytest.raises(tc.FileError, match="the limit for text is 64 MiB"):
            tc.load(path, "u8")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
