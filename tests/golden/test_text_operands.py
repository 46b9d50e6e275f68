"""Text and pipes as operands: each is read once, and no changed number passes."""

import contextlib
import itertools
import os
import random
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from support import faults
from support.command import tilecast

import tilecast as tc

verify = tc.golden.verify
STREAMS = ["file", "pipe", "named pipe", "stdin"]
_names = itertools.count()


@contextlib.contextmanager
def stream(kind, data, suffix=".txt"):
    """The path of a stream that gives `data` once."""
    data = data if isinstance(data, bytes) else data.encode()
    path = Path(f"stream{next(_names)}{suffix}")
    with contextlib.ExitStack() as stack:
        if kind == "file":
            path.write_bytes(data)
        elif kind == "named pipe":
            os.mkfifo(path)
            threading.Thread(target=path.write_bytes, args=[data], daemon=True).start()
        else:
            reader, writer = os.pipe()
            stack.callback(os.close, reader)
            assert os.write(writer, data) == len(data)
            os.close(writer)
            path = f"/dev/fd/{reader}"
            if kind == "stdin":
                stack.callback(os.close, saved := os.dup(0))
                stack.callback(os.dup2, saved, 0)
                os.dup2(reader, 0)
                path = "/dev/stdin"
        yield str(path)


def passes(*operands, **options):
    try:
        return verify(*operands, **options).passed
    except tc.FileError:
        return False


@pytest.mark.parametrize("kind", STREAMS)
@pytest.mark.parametrize(
    ("right", "wrong", "values", "fmt", "shape"),
    [
        ("1.0 2.0 3.0\n4.0 5.0\n", "1.03 2.0 3.0\n4.0 5.2\n", [1, 2, 3, 4, 5], "e4m3", 5),
        ("1.0 2.0 3.0 4.0 5.0", "1.03 2.0 3.0 4.0 5.2", [1, 2, 3, 4, 5], "e4m3", None),
        ("0,1,2\n3.0,4.0,5.0\n", "0,1,2\n3.1,4.2,5.2\n", [[0, 1, 2], [3, 4, 5]], "e4m3", "2x3"),
        ("96.000000", "100.000000", [96], "e5m2", None),
        ("96", "100", [96], "e5m2", None),
        ("1.125", "1.100", [1.125], "e4m3", None),
        ("65500.0", "65500.000000", [65504], "fp16", None),
        ("0.099976", "0.099975", [0.1], "fp16", None),
        ("0.0002441", "0.0002442", [2**-12], "fp16", None),
        ("1.000000000000000000e+00", "1.000000000000000001e+00", [1], "fp32", None),
        ("1.0000000000000000000000", "1.0000000000000000000001", [1], "fp32", None),
        ("9007199254740992.0", "9007199254740993.0", [2**53], "fp64", None),
        ("0.0", "1e-999999999", [0], "fp64", None),
        ("0x1p0", "0x1.0001p0", [1], "fp16", None),
        ("{1.1f}", "{1.11f}", [1.125], "e4m3", None),
        ("1,1;2", "1,11;2", [1.125, 2], "e4m3", None),
        ("nan", "-nan", [np.nan], "fp16", None),
    ],
)
def test_a_number_that_only_rounds_to_the_golden(kind, right, wrong, values, fmt, shape):
    golden = tc.convert(np.float64(values), fmt)
    for text, expected in ((right, True), (wrong, False)):
        with stream(kind, text) as path:
            assert passes(path, golden, shape=shape, kind="text") == expected


def test_the_refusal_names_the_line_and_the_nearest_value():
    Path("x.txt").write_text("1\n2\n100.000000\n")
    with pytest.raises(tc.FileError, match=r"line 3: '100.000000' .* of E5M2.* is 96.0"):
        verify("x.txt", tc.convert([1, 2, 96], "e5m2"))


def test_a_negative_nan_keeps_its_sign():
    Path("x.txt").write_text("-nan nan 1.5\n")
    assert verify("x.txt", tc.from_codes([0xFE00, 0x7E00, 0x3E00], "fp16"))


def test_every_part_of_a_block_array_is_checked():
    golden = tc.block_quantize(np.full((1, 32), 96, np.float32), "mxfp8_e5m2", tensor_scale=None)
    tc.save_blocks("x.txt", golden)
    assert verify("x.txt", golden)
    for name in ("x.txt", "x.scales.txt"):
        text = Path(name).read_text()
        first, *others = text.split()
        Path(name).write_text(" ".join([repr(float(first) * 1.01), *others]))
        with pytest.raises(tc.FileError, match="to the digits written"):
            verify("x.txt", golden)
        Path(name).write_text(text)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("separator", [" ", ";"], ids=["quick reader", "general reader"])
def test_what_numpy_and_printf_print_is_a_print(dtype, separator):
    info, width = np.finfo(dtype), np.dtype(dtype).itemsize
    drawn = np.frombuffer(np.random.default_rng(0).bytes(1000 * width), dtype)
    powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp)).astype(dtype)
    golden = np.concatenate([drawn[np.isfinite(drawn)], powers])
    for words in (
        map(str, golden),
        map(repr, golden.tolist()),
        *(map(form.format, golden.tolist()) for form in ("{:.17g}", "{:.18e}", "{:.24e}")),
    ):
        Path("x.txt").write_text(separator.join(words))
        assert verify("x.txt", golden, decimal="point")


def lines(separator, end="\n", head=""):
    return lambda rows: head + "".join(separator.join(row) + end for row in rows)


def nested(opening, closing, head="", tail="", word="{}"):
    def write(rows):
        rows = (opening + ", ".join(map(word.format, row)) + closing for row in rows)
        return head + opening + ",\n ".join(rows) + closing + tail

    return write


DIALECTS = [
    *map(lines, [" ", ",", "\t", ", ", "|"]),
    lines(" ", "\r\n", "# a dump\n"),
    lines(",", ",\n", "Weights\n\n"),
    lambda rows: lines(";", ";\n")(rows).replace(".", ","),
    lambda rows: lines(" ")(rows).encode("utf-16"),
    lambda rows: lines(",")([f'"{word}"' for word in row] for row in rows),
    nested("[", "]"),
    nested("[", "]", "tensor(", ", device='npu:0',\n dtype=torch.float16)"),
    nested("[", "]", word="np.float32({})"),
    nested("{", "}", "/* dump */ const float x[] = ", "; // end"),
]


def changed(word, value, others, seeded):
    """Another word for the element, which `decimal` does not find to be a print of it."""
    while True:
        number = Decimal(word)
        unit = Decimal(1).scaleb(number.as_tuple().exponent)
        other = seeded.choice(
            [
                f"{number + unit * seeded.choice([-3, -1, 1, 2]):f}",
                f"{number:f}{'' if unit < 1 else '.'}{seeded.choice(['0000', '01', '3'])}",
                seeded.choice(others),
                seeded.choice(["nan", "xxxx", "#NV", "", f"result={word}", f"{word} {word}"]),
            ]
        )
        try:
            number = Decimal(other)
            if 2 * abs(number - Decimal(value)) > Decimal(1).scaleb(number.as_tuple().exponent):
                return other
        except (ArithmeticError, TypeError):
            return other


@pytest.mark.parametrize("kind", STREAMS)
def test_text_with_any_one_value_changed_never_passes(kind):
    seeded = random.Random(kind)
    for dialect in DIALECTS * 12:
        fmt = seeded.choice(["e4m3", "e5m2", "hif8", "bf16", "e2m1"])
        every = faults.values_of(np.arange(1 << tc.get_format(fmt).bits), fmt)
        pool = every[np.isfinite(every)]
        pool = pool[(np.abs(pool) >= 2**-4) & (np.abs(pool) < 900)]
        values = [float(seeded.choice(pool)) for _ in range(seeded.choice([1, 4, 6, 7]))]
        words = list(map(seeded.choice(["{:f}", "{!r}", "{:.18e}", "{:.5f}"]).format, values))
        width = seeded.choice([1, 2, 3, 7])
        shape = seeded.choice([len(words), -1] + [None] * (len(words) % width == 0))
        golden, place = tc.convert(values, fmt), seeded.randrange(len(words))
        wrong = words.copy()
        wrong[place] = changed(words[place], values[place], words, seeded)
        for cells, expected in ((words, True), (wrong, False)):
            text = dialect([cells[start : start + width] for start in range(0, len(cells), width)])
            mark = "comma" if dialect is DIALECTS[7] else "point"
            with stream(kind, text) as path:
                pair = seeded.sample([path, golden], 2)
                assert passes(*pair, shape=shape, kind="text", decimal=mark) == expected, text


def test_two_named_pipes_fed_in_turn_and_standard_input():
    os.mkfifo("output.txt")
    os.mkfifo("golden.txt")
    command = [sys.executable, "-m", "tilecast", "verify", "--format", "e4m3"]
    with subprocess.Popen([*command, "output.txt", "golden.txt"], stdout=subprocess.PIPE) as child:
        Path("output.txt").write_text("1.5 2\n")
        Path("golden.txt").write_text("1.5 2.0\n")
        assert b"PASS" in child.communicate(timeout=60)[0]
    tc.save("golden.npy", tc.convert([1, 2], "e4m3"))
    command += ["/dev/stdin", "golden.npy", "--out-kind", "text"]
    done = subprocess.run(command, input=b"1.03 2", capture_output=True, timeout=60, check=False)
    assert done.returncode == 2 and b"'1.03'" in done.stderr


@pytest.mark.parametrize("kind", STREAMS)
@pytest.mark.parametrize("form", ["text", "npy", "safetensors", "raw"])
def test_explain_takes_a_dump_from_any_stream(kind, form):
    x = np.float32([1 + 2**-11, 2 + 2**-10, 3, 4 + 2**-9, 5])
    np.save("x.npy", x)
    tc.save("dump", tc.convert(x, "fp16", rounding="rna"), kind=form)
    data = Path("dump").read_bytes()
    if form == "text":
        data = b"%s %s %s\n%s %s\n" % tuple(data.split())  # the last line is short
    options = ["--to", "fp16", "--out-kind", form] if form in ("text", "raw") else []
    with stream(kind, data, "") as path:
        outcome = tilecast("explain", "x.npy", path, *options)
    assert outcome.status == 1 and "RNA" in outcome.out, outcome.err
    if not options:
        with stream(kind, data, "") as path:
            assert tc.golden.explain(x, path).different == 3


@pytest.mark.parametrize("command", [["dump"], ["convert", "y.safetensors", "--to", "bf16"]])
def test_a_command_that_looks_at_a_header_first_reads_a_named_pipe(command):
    tc.save("x.safetensors", np.float32([1.5, 2]))
    with stream("named pipe", Path("x.safetensors").read_bytes(), ".safetensors") as path:
        assert tilecast(command[0], path, *command[1:]).status == 0


def test_an_empty_pipe_is_called_empty():
    with stream("pipe", b"") as path, pytest.raises(tc.FileError, match="is empty"):
        verify(path, np.float32([1]))
