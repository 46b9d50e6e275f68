"""A reader gives the right values or a refusal, and never drops what could be data."""

import gzip
import io
import itertools
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tilecast as tc


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, fmt="fp32", name="x.txt", **options):
    Path(name).write_text(text, encoding="utf-8")
    return tc.load(name, fmt, **options)


DOUBTFUL_LINES = [
    *("xxxx", "ZZZZ", "xx", "bfxx", "xx00_0000", "@4 bc00", "16'hbc00", "bf80_0000", "bc00"),
    *("UUUU", "#N/A Invalid Security"),
    *("result=1.5", "result = 7", "loss: 0.5", "x[0] = 1.5", "the sum is -3", "y=nan", "f(1.5)"),
    *("O.5", "$1.5", "nan(ind)", "-nan(0x1)", "1.#INF", "NaNQ", "snan", "<NA>", "undefined", "***"),
    *("#NV", "#WERT!", "#ЗНАЧ!", "#ΔΦ", "#¡VALOR!", "#N/D", "#名前?", "#YOK", "#n/a", "#####"),
]


@pytest.mark.parametrize("line", DOUBTFUL_LINES)
def test_a_line_that_could_be_data_is_no_title_and_no_comment(line):
    for row in ("1.5", "1.5 2.5 3.5", "1.5,2.5,3.5", "0x3c00"):
        for position in range(3):
            lines = [row, row]
            lines.insert(position, line)
            with pytest.raises(tc.FileError, match=r"line \d"):
                read("\n".join(lines), "fp16", shape=-1)
    assert read(f"{line}\n1.5\n2.5\n", skip_rows=1).tolist() == [1.5, 2.5]
    with pytest.raises(tc.FileError, match="line 1"):
        read(f"q;{line}\nk;1.5\nv;2.5\n", column=2)


@pytest.mark.parametrize(
    ("text", "fmt", "options", "message"),
    [
        ("xxxx\n3c00\n", "fp16", {"name": "x.mem"}, "line 1: 'xxxx' is not a code"),
        ("1.5\n#N/A N/A\n2.5\n", "fp32", {}, "line 2"),
        ("ffffffff\n1.5\n", "fp32", {}, "line 1"),
        ("deadbeef\n1.5\n", "fp32", {}, "line 1"),
        ("# note\n#####\n1.5\n", "fp32", {}, "line 2"),
        ("UU\n3c\n", "e4m3", {"name": "x.mem"}, "line 1: 'UU' is not a code"),
        ("bcOO\n3c00\n", "fp16", {"name": "x.mem"}, "line 1: 'bcOO' is not a code"),
        ("uint8_t x[]={0x0,0x3c,0x0,0x40};", "fp16", {}, "dump of the bytes"),
        ("0 3c 0 40", "fp16", {"name": "x.hex"}, "dump of the bytes"),
        ("float x[]={1.0f,\n#if 0\n2.0f,\n#endif\n3.0f};", "fp32", {}, "line 2: '#if' decides"),
        ("float x[]={0x10, 0x200};", "fp32", {}, "declared as float, so they may be values"),
        ("y=2.5\n[1.5, 2.5]", "fp32", {}, "line 1: 'y=2.5' may be data"),
        ("x\n3\nf\n", "e2m1", {"name": "x.mem"}, "line 1: 'x' is not a code"),
        ("   x\n  12\n", "s8", {}, "line 1: 'x' is not a number"),
        ("bg00\n3c00\n", "fp16", {}, "line 1: 'bg00' is not a number"),
        ("@0 3c00\n@4 4000\n", "fp16", {"name": "x.mem"}, "line 2: the address @4 would skip"),
        ("count: 7\n1\n2\n", "s8", {}, "line 1: 'count:' is not a number"),
        ("abc,def,3\n1,2,3\n", "s8", {}, "line 1: 'abc' is not a number"),
        ("1.5 #NV\n2.5 #NV\n", "fp32", {}, "line 1: '#NV' is not a number"),
        ("a,b,c\n3c,4e,ff\n", "hif8", {"text_as": "hex"}, "'a' may be a heading"),
        ("a,b,c\n1,f,3\n", "e2m1", {}, "'a' may be a heading"),
        ("a,b,c\n1,2,3\n", "u8", {"name": "x.hex"}, "'a' may be a heading"),
        ("c0,c1\n3c,4e\n", "hif8", {}, "'c0' may be a heading"),
        ("face\n3c\n4e\n", "fp16", {"text_as": "hex"}, "'face' may be a heading"),
        ("0,1,2\n0.5,1,2\n", "fp32", {"shape": -1}, "may be numbers or the headings"),
        ("3.000\n12\n", "s32", {}, "'3.000' may have a decimal point or one that groups"),
        ("3.000,-1.000\n", "s8", {}, "'3.000' may have a decimal point"),
        ("00 3c 00 40", "fp16", {"text_as": "hex"}, "dump of the bytes of FP16"),
        ("00 3c 00", "fp16", {"name": "x.hex"}, "dump of the bytes"),
        ("{0x12, 0x3c, 0x34, 0x40}", "fp16", {}, "dump of the bytes"),
        ("0000 3f80\n0000 4000\n", "fp32", {"text_as": "hex"}, "reading it as u16"),
        ("0000000 3c00 4000\n0000004\n", "fp16", {}, "offset of a hex dump"),
        ("0000000 3c00 4000\n0000004\n", "fp16", {"text_as": "hex", "shape": -1}, "offset"),
        ("0000000 3c 40\n", "u8", {"text_as": "hex", "skip_rows": 0}, "offset"),
        ("00000000: 003c 0040  .<.@\n", "fp16", {"text_as": "hex"}, "offset"),
        ("00000000  00 3c 00 40  |.<.@|\n00000004\n", "u8", {"text_as": "hex"}, "offset"),
        ("00000000 3f800000 40000000\n00000008 3f800000 40400000\n", "fp32", {}, "offset"),
        ("0000000  1.5  2\n0000010  3  4\n", "fp32", {}, "offset"),
        ("0000000 3c00 4000\n0000004\n", "fp16", {"text_as": "hex", "shape": 4}, "offset"),
        ("ffff\n12\n3\n", "u16", {}, "line 1: 'ffff' is not a number"),
        ("x[0]=1.5\nx[1]=2.5\n", "fp32", {}, r"no numbers; line 1 is 'x\[0\]=1.5'"),
        ("(1,5)\n", "fp32", {}, "no numbers"),
        ("{1, 010}", "s8", {}, "'010' is octal in C"),
        ("uint16_t x[] = {15360, 16384};", "fp16", {}, "declared as uint16_t.*--text-as codes"),
        ("tensor([56, 64], dtype=torch.uint8)", "e4m3", {}, "declared as uint8"),
        ("1 2 x = {3, 4}", "fp32", {}, "is not a number"),
        ("array([1.5], dtype=float32) 2.5 (3)", "fp32", {}, "is not a number|no numbers"),
        ("tensor([1.5, ..., 2.5], device='npu:0')", "fp32", {}, "'...' stands for elements"),
        ("1.5 /* 2.5\n3.5 4.5 5.5\n", "fp32", {}, "is not a number"),
        ('"1"2,3.5\n', "fp32", {}, "is not a number"),
    ],
)
def test_refusals(text, fmt, options, message):
    with pytest.raises(tc.FileError, match=message):
        read(text, fmt, **options)


@pytest.mark.parametrize(
    ("text", "fmt", "options", "values"),
    [
        ("@0 bc00\n3c00\n", "fp16", {"name": "x.mem"}, [-1, 1]),
        ("bf80_0000\n3f80_0000\n", "fp32", {"name": "x.mem"}, [-1, 1]),
        ("a,b,c\n3c00,4000,4200\n", "fp16", {}, [1, 2, 3]),
        ("a,b\n1,2\n", "u4", {"text_as": "hex", "skip_rows": 0}, [[10, 11], [1, 2]]),
        ("3.000\n12\n", "s32", {"decimal": "comma"}, [3000, 12]),
        ("3.000\n12\n", "s32", {"decimal": "point"}, [3, 12]),
        ("3.000\n0.000\n", "s32", {}, [3, 0]),
        ("00 3c", "s16", {"text_as": "hex", "shape": 2}, [0, 60]),
        ("0000 0001 0002\n0003 0004 0005\n", "u16", {"name": "x.hex"}, [[0, 1, 2], [3, 4, 5]]),
        ("1\f2", "u8", {}, [1, 2]),
        ("#权重\n#TODO check\n#####\n#comment\n1.5\n", "fp32", {}, [1.5]),
        ("Step 1,Step 2\n1.5,2\n", "fp32", {}, [1.5, 2]),
        ("Run of 2024-01-02 10:30:00, 4x128\nw[0]\n1.5\n", "fp32", {}, [1.5]),
        ("float x[] = {1e-05f, 5e1F, -.5f, 2.L, 3};", "fp64", {}, [1e-5, 50, -0.5, 2, 3]),
        ("0x3c00U, 0xC000u,\n0x3e00UL, 0\n", "fp16", {}, [[1, -2], [1.5, 0]]),
        ("static const int64_t x[2] = {10LL, -3l};", "s64", {}, [10, -3]),
        ("#include <x.h>\n/* 1, 2\n 3 */\nhalf x[] = {4.,// 5\n /*6*/ 7.};", "fp16", {}, [4, 7]),
        ("alignas(32) std::array<float, 2> x{1.5f, INFINITY};", "fp32", {}, [1.5, np.inf]),
        ("uint16_t x[] = {15360};", "fp16", {"text_as": "codes"}, [1]),
        ("tensor([1., 2.], device='npu:0',\n  grad_fn=<AddBackward0>)", "fp32", {}, [1, 2]),
        ("Parameter containing:\ntensor([1., 2.], requires_grad=True)", "fp32", {}, [1, 2]),
        ("tensor(1.5, device='npu:0')\ntensor(2., device='npu:0')\n", "fp32", {}, [1.5, 2]),
        ("out: tensor([1., 2.])", "fp32", {}, [1, 2]),
        ("[np.float32(1.0), np.float32(-inf)]", "fp32", {}, [1, -np.inf]),
        ("(np.float32(1.0), np.float32(2.5))\n", "fp32", {}, [1, 2.5]),
        ("half x[] = {(half)1.5, (half)-2};", "fp16", {}, [1.5, -2]),
        ("float x[] =\xa0{\n\xa0\xa01.5f,\xa02\n};\xa0\n", "fp32", {}, [1.5, 2]),
        ("\x1b[1;31m1.5\x1b[0m 2\n", "fp32", {}, [1.5, 2]),
        ("np.float32(1.0)\n2.5\n", "fp32", {}, [1, 2.5]),
        ("Tensor(shape=[2], dtype=Float32, value= [ 1.0e+00,  2.0e+00])", "fp32", {}, [1, 2]),
        (repr(tc.convert([1.5, 2], "e4m3")), "e4m3", {}, [1.5, 2]),
    ],
)
def test_readings(text, fmt, options, values):
    assert read(text, fmt, **options).tolist() == values


SPELLINGS = [
    *("{}", "{}", "{}", "{}", "{}f", "+{}", '"{}"', "np.float32({})", "tensor({})", "{}e0"),
    *("y={}", "y: {}", "y = {}", "[{}]", "({})", "{};", "x{}", "{}x", "@0 {}", "{} V", "~{}"),
]


@pytest.mark.parametrize(
    ("text", "fmt", "options"),
    [
        ("mode=fast\n[1, 2]", "fp32", {}),
        ("Layer 3\ndtype=float16\ntensor([1., 2.])", "fp16", {}),
        ("DumpTensor: desc=5, addr=0\n[1, 2]", "fp32", {"skip_rows": 1}),
        ("x,z\n1,2", "s32", {}),
        ("0x01, 0x02", "s32", {}),
        ("int8_t x[]={(int8_t)1, (int8_t)2};", "s8", {}),
        ("#ifndef X\nfloat x[]={0x1p0, 2};\n#endif\n", "fp32", {}),
    ],
)
def test_one_and_two(text, fmt, options):
    assert read(text, fmt, **options).tolist() == [1, 2]


@pytest.mark.parametrize("fmt", ["e2m1", "u4", "e4m3", "s8", "fp16", "u16", "fp32", "s32"])
@pytest.mark.parametrize("notation", ["hex", "codes"])
@pytest.mark.parametrize("name", ["x.hex", "x.csv"])
def test_what_save_wrote_opens_though_it_looks_like_offsets_or_headings(fmt, notation, name):
    bits = tc.get_format(fmt).bits
    for width, first, step in itertools.product(
        (1, 2, 3, 4), (0, 10, 0xA0, 0x1000), (0, 1, 2, 3, 4)
    ):
        codes = (first + step * np.arange(3 * width).reshape(3, width)) % (1 << bits)
        tc.save(name, tc.from_codes(codes, fmt), text_as=notation)
        assert tc.load(name, fmt, text_as=notation).codes.ravel().tolist() == [*codes.flat]


def test_one_tensor_of_a_quantized_model_is_not_taken_for_its_weights_silently():
    tensors = {"a.weight": np.ones((2, 2), "i1"), "a.weight_scale": np.ones((2, 1), "f4")}
    safetensors.numpy.save_file(tensors | {"b.weight": np.ones((2, 2), "i1")}, "m.safetensors")
    with pytest.raises(tc.FileError, match="without its scales, 'a.weight_scale'"):
        tc.load("m.safetensors", tensor="a.weight")
    for name in ("a.weight_scale", "b.weight"):
        assert tc.load("m.safetensors", tensor=name).codes.any()


def test_no_text_gives_fewer_values_than_it_holds():
    seeded, outcomes = random.Random(0), set()
    for _ in range(1200):
        width, separator = seeded.choice([1, 1, 2, 3]), seeded.choice([" ", ",", "\t", ";", "|"])
        values = [seeded.randrange(1, 99) + 0.5 for _ in range(width * seeded.choice([1, 2, 3]))]
        cells = list(map(str, values))
        for place in {0, seeded.randrange(len(cells))}:
            cells[place] = seeded.choice(SPELLINGS).format(cells[place])
        if seeded.random() < 0.2:  # a value that is there, but is no number
            cells[0], values[0] = seeded.choice(DOUBTFUL_LINES), None
        rows = [separator.join(cells[n : n + width]) for n in range(0, len(cells), width)]
        text = seeded.choice(["", "", "Title\n", "# note\n"]) + "\n".join(rows)
        try:
            got = read(text, shape=seeded.choice([None, -1])).reshape(-1).tolist()
        except tc.FileError:
            got = None
        outcomes.add(got is None)
        assert got in (None, values), text
    assert outcomes == {True, False}


@pytest.mark.parametrize("kind", ["raw", "npy", "safetensors"])
def test_no_binary_file_gives_fewer_values_than_it_holds(kind):
    seeded = random.Random(kind)
    for _ in range(40):
        fmt, count = seeded.choice(["u4", "hif8", "bf16", "fp32"]), seeded.randrange(2, 40, 2)
        array = tc.from_codes([seeded.randrange(1, 16) for _ in range(count)], fmt)
        tc.save("x.bin", array, kind=kind)
        assert tc.load("x.bin", fmt).tobytes() == array.tobytes()
        with pytest.raises(tc.FileError):
            tc.load("x.bin", fmt, shape=count - 2)
        Path("x.bin").write_bytes(2 * Path("x.bin").read_bytes())
        if kind == "raw":
            assert tc.load("x.bin", fmt).size == 2 * count
        else:
            with pytest.raises(tc.FileError, match=r"more than one array|bytes follow"):
                tc.load("x.bin", fmt)


def test_a_safetensors_file_named_bin():
    x = np.float32([1.5, 2])
    Path("x.bin").write_bytes(data := safetensors.numpy.save({"w": x}))
    assert tc.load("x.bin", "fp32").tolist() == [1.5, 2]
    assert tc.golden.verify("x.bin", [1.5, 2])
    assert tc.load("x.bin", "fp32", offset=len(data) - 8).tolist() == [1.5, 2]
    assert tc.load("x.bin", "u8", kind="raw").size == len(data)


def written(save):
    save(stream := io.BytesIO(), np.arange(64.0))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (written(np.savez), "archive"),
        (gzip.compress(bytes(64)), "archive"),
        (written(np.savetxt), "looks like text"),
        (pickle.dumps(np.arange(4)), "pickle"),
        (b"GGUF\3\0\0\0" + bytes(64), "not read"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=["npz", "gzip", "text", "pickle", "gguf", "lfs"],
)
def test_another_kind_of_file_named_bin(data, message):
    Path("x.bin").write_bytes(data)
    with pytest.raises(tc.FileError, match=message):
        tc.load("x.bin", "u8")
    assert tc.load("x.bin", "u8", kind="raw").tobytes() == data


class TestAUsersFormat:
    mine = tc.define_format("Mine", exponent_bits=3, fraction_bits=4)
    other = tc.define_format("Mine", exponent_bits=3, fraction_bits=4, bias=5)

    def test_is_not_loaded_as_another_of_its_name(self):
        tc.save("x.safetensors", tc.convert([[1.5, 2]], self.mine))
        tc.save("wide.safetensors", np.float32([[1.5, 2]]))
        tc.checkpoint.convert("wide.safetensors", "model.safetensors", self.mine)
        for name in ("x.safetensors", "model.safetensors"):
            assert tc.load(name, self.mine).tolist() == [[1.5, 2]]
            for fmt in (self.other, "e4m3", None):
                with pytest.raises(tc.FileError, match=r"user's format 'Mine'.*'bias': 3"):
                    tc.load(name, fmt)

    def test_opens_from_a_file_that_has_only_its_name(self):
        data = safetensors.numpy.save({"w": np.uint8([0x38, 0x40])}, {"tilecast:w": "Mine 2"})
        Path("x.safetensors").write_bytes(data)
        assert tc.load("x.safetensors", self.mine).tolist() == [1.5, 2]


def test_a_safetensors_header_of_100_mb():
    header = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).encode()
    Path("x.safetensors").write_bytes((10**8).to_bytes(8, "little") + header.ljust(10**8) + b"\7")
    assert tc.load("x.safetensors").tolist() == [7]
    Path("x.safetensors").unlink()
