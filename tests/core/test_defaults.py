"""The manual's table of defaults is what the functions do, and leaves none out."""

import inspect
import re
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
from support.shared import ROOT

import tilecast as tc
from tilecast import ascend, pto

f16, f32 = np.float16, np.float32
# In last places of the result. No two modes round all of these alike.
STEPS = np.array([0.5, 1.5, 0.25, 0.75, -0.5, -1.5, -0.25])


def rows():
    manual = "\n".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
    (section,) = re.findall(r"^#+ Defaults\n(.*?)^#", manual + "\n#", re.M | re.S)
    for line in re.findall(r"^\| `tc\..*", section, re.M):
        names, *rest = (cell.strip() for cell in line.split("|")[1:-1])
        yield from ((name, *rest) for name in re.findall(r"`tc\.([\w.]+)`", names))


def near(base, place, beyond):
    """Values at and around the ties above `base`, and last one that overflows."""
    return np.append(np.copysign(base + abs(STEPS) * place, STEPS), beyond)


def direct(name, fmt, x, source=f32, **fixed):
    """A probe is the result's type, the exact results, and the call that rounds them."""
    return fmt, x, lambda **options: name(source(x), fmt, **fixed, **options)


def on_tile(instruction, x, *arguments, **options):
    machine = pto.Machine()
    machine["T0"] = pto.Tile.from_array(x, capacity=1024)
    return getattr(machine, instruction)("U", "T0", *arguments, **options).tile.to_array()[0]


def tile(instruction, fmt, x):
    return fmt, x, lambda **options: on_tile(instruction, f32(x), fmt, **options)


def block(function, fmt, x, *arguments):
    """The last value leaves the block's scale at 1, and is clipped."""

    def run(**options):
        result = function(f16([[*x, *[0] * 24]]), *arguments, **options)
        return (result.elements if isinstance(result, tc.BlockArray) else result.y)[0, : len(x)]

    return fmt, x, run


def hif4(**options):
    """With the scale 1, the block's first eight elements are not doubled."""
    x = [*E1M2[:-1], 0, 7.5]
    return tc.block_quantize(x, "hif4", **options).elements[[0, 1, 2, 3, 4, 5, 6, 8]]


def products(function):
    """Factors of up to 8 and 24 bits, whose products lie at and around FP32's ties."""
    q, k = (
        [3, 3, 5, 7, -3, -3, -5, 127],
        [1 + n * 2.0**-23 for n in (3, 1, 1, 1, 3, 1, 1)] + [2.0**127],
    )
    pairs = list(zip(q, k, strict=True))
    x = np.array([a * b for a, b in pairs])
    return (
        "fp32",
        x,
        lambda **o: [function(np.int8([a]), multiplier=b, **o).item() for a, b in pairs],
    )


def word(function, at, count=4):
    """A scale must be in range, and PTO's positive too."""
    x = near(1, 2**-10, 0)[:count]
    return "tf32", x, lambda **options: pto.from_fp19(function(f32(x), **options) >> at & 0x7FFFF)


def dynamic(fmt, x, top):
    x = np.append(x[:-1], top)
    return fmt, x, lambda: ascend.dynamic_quant(f32(x), format=fmt).y


def quotients(function):
    """Halving makes ties among the subnormals."""
    x, y = f16([*(near(2, 1, 0)[:-1] * 2**-22), 6e4]), f16([4] * 7 + [0.5])
    return "fp16", x.astype(float) / y, lambda **options: function(x, y, **options)


def function(name, exactly, last, x=(1.1, 1.3, 1.7, 2.3, 3.1, 5.3, 7.7, 0.3)):
    """No result is a tie, so the three modes that round to nearest agree."""
    x = f16([*x, last])
    with np.errstate(all="ignore"):
        return "fp16", exactly(x.astype(float)), lambda: name(x)


def added(name):
    terms = f16([[*(SUMS - STEPS), 6e4], [*STEPS, 6e4]])
    return "fp16", terms.sum(0, float), lambda: name(terms)


def enclosed(x, fmt):
    """The lower ends lie just below the terms, so none is a tie."""
    return tc.matmul_enclosure(f32([[1]]), x[None], format=fmt).lower[0]


def weights(x):
    """Each row adds its two terms."""
    rows = np.pad(x.T, [(0, 0), (0, 30)])
    return ascend.weight_quant_matmul(rows, np.ones((32, 1), np.int8), f16([1]))[:, 0]


def fake_quantize(**options):
    torch = pytest.importorskip("torch")
    return tc.torch.fake_quantize(torch.tensor(f32(FP16)), "fp16", **options)


def mx_values(**options):
    elements = tc.convert(near(4, 2, 448)[:, None], "e4m3")
    scales = tc.convert([[2**-25]] * 7 + [[2**15]], "e8m0")
    return tc.BlockArray(elements, scales, "mxfp8").dequantize("fp16", **options)[:, 0]


def matmul(**options):
    zero = np.int8([[0]])
    words = ascend.trans_quant_param(0.25)
    return ascend.quant_matmul(
        zero, zero.repeat(8, 1), words, "fp16", bias=np.int32(FP16 * 4), **options
    )[0]


S8, HIF8, FP16 = near(2, 1, 200), near(2, 0.25, 60000), near(1024, 1, 1e5)
E2M1, E1M2 = near(2, 1, 7.5), near(1, 0.25, 1.875)
SUMS = np.copysign(1024, STEPS) + STEPS
PROBES = {
    "convert: float to integer": direct(tc.convert, "s8", S8),
    "convert: all else": direct(tc.convert, "hif8", HIF8),
    "convert: profile `ascend`, to HiF8": direct(tc.convert, "hif8", HIF8, profile="ascend"),
    "convert: profile `ascend`, all else": direct(tc.convert, "s8", S8, profile="ascend"),
    "add": ("fp16", SUMS, lambda: tc.add(f16(SUMS - STEPS), f16(STEPS))),
    "subtract": ("fp16", SUMS, lambda: tc.subtract(f16(SUMS - STEPS), f16(-STEPS))),
    "fma": ("fp16", SUMS, lambda: tc.fma(f16(SUMS - STEPS), 1, f16(STEPS))),
    "multiply": quotients(lambda x, y: tc.multiply(x, 1 / y)),
    "divide": quotients(tc.divide),
    "round": ("fp16", SUMS, lambda: tc.round(SUMS)),
    "sum": added(lambda x: tc.sum(x, 0)),
    "matmul": added(lambda x: tc.matmul(f16([1, 1]), x, format="fp16")),
    "matmul_enclosure": direct(enclosed, "fp16", FP16 - 0.01),
    "sqrt": function(tc.sqrt, np.sqrt, np.inf),
    "rsqrt": function(tc.rsqrt, lambda x: x**-0.5, 0),
    "reciprocal": function(tc.reciprocal, np.reciprocal, 0),
    "exp": function(tc.exp, np.exp, 12),
    "log": function(tc.log, np.log, 0),
    "ascend.add: FP16": added(lambda x: ascend.add(*x)),
    "ascend.subtract: FP16": added(lambda x: ascend.subtract(x[0], -x[1])),
    "ascend.multiply: FP16": quotients(lambda x, y: ascend.multiply(x, 1 / y)),
    "ascend.multiply_add: FP16": added(lambda x: ascend.multiply_add(x[0], 1, x[1])),
    "ascend.row_sum: FP16": added(lambda x: ascend.row_sum(x.T)),
    "ascend.col_sum: FP16": added(ascend.col_sum),
    "ascend.sqrt: FP16": function(ascend.sqrt, np.sqrt, np.inf),
    "ascend.rsqrt: FP16": function(ascend.rsqrt, lambda x: 1 / f16(x**0.5).astype(float), 0),
    "ascend.reciprocal: FP16": function(ascend.reciprocal, np.reciprocal, 0),
    "ascend.exp: FP16": function(ascend.exp, np.exp, 12),
    "ascend.log: FP16": function(ascend.log, np.log, 0),
    "ascend.maximum: FP16": function(lambda x: ascend.maximum(x, 0), abs, np.inf),
    "ascend.minimum: FP16": function(lambda x: ascend.minimum(-x, 0), np.negative, np.inf),
    "quantize": direct(tc.quantize, "s8", S8),
    "dequantize": products(tc.dequantize),
    "block_quantize: HiF4's reference rule": ("e1m2", E1M2, hif4),
    "block_quantize: all else": block(tc.block_quantize, "e2m1", E2M1, "mxfp4"),
    "BlockArray.dequantize": ("fp16", near(2**-23, 2**-24, 448 * 2**15), mx_values),
    "torch.fake_quantize": ("fp16", FP16, fake_quantize),
    "pto.Machine.tcvt: float to integer": tile("tcvt", "s8", S8),
    "pto.Machine.tcvt: all else": tile("tcvt", "fp16", FP16),
    "pto.Machine.tquant": tile("tquant", "s8", S8),
    "pto.Machine.tdequant": products(lambda q, **options: on_tile("tdequant", q, **options)),
    "pto.postprocess: modes whose rounding is free": (
        "s8",
        S8,
        lambda **o: pto.postprocess(f32(S8), "QF322B8_PRE", quant_word=0x3F800000, **o),
    ),
    "pto.quant_word": word(lambda x, **o: pto.quant_word("DEQF16", scale=x, **o), 13),
    "pto.relu_word": word(pto.relu_word, 0),
    "pto.to_fp19": word(pto.to_fp19, 0),
    "pto.mx_quantize": block(pto.mx_quantize, "e2m1", E2M1, "mxfp4"),
    "ascend.cast: to HiF8": direct(ascend.cast, "hif8", HIF8),
    "ascend.cast: from FP64 to an integer": direct(ascend.cast, "s32", near(2, 1, 3e9), np.float64),
    "ascend.cast: all else": direct(ascend.cast, "s8", S8, f16),
    "ascend.tcvt: FP32 to S16, and five more pairs": direct(ascend.tcvt, "s16", near(2, 1, 4e4)),
    "ascend.tcvt: all else": direct(ascend.tcvt, "s32", near(2, 1, 3e9)),
    "ascend.fixpipe: FP16": direct(ascend.fixpipe, "fp16", FP16),
    "ascend.weight_quant_matmul: FP16": added(weights),
    "ascend.div: FP16": quotients(lambda x, y, **options: ascend.div(x, y, ftz=False, **options)),
    "ascend.quant: to HiF8": ("hif8", HIF8, lambda: ascend.quant(f32(HIF8), 1, format="hif8")),
    "ascend.quant: all else": ("s8", S8, lambda: ascend.quant(f32(S8), 1)),
    "ascend.anti_quant: to a float": ("fp16", FP16, lambda: ascend.anti_quant([1] * 8, f32(FP16))),
    "ascend.quant_matmul: to a float": ("fp16", FP16, matmul),
    "ascend.dynamic_quant: to HiF8": dynamic("hif8", HIF8, 32768),
    "ascend.dynamic_quant: all else": dynamic("s8", S8, 127),
    "ascend.dynamic_mx_quant": block(ascend.dynamic_mx_quant, "e2m1", E2M1),
    "ascend.trans_quant_param: the scale": word(ascend.trans_quant_param, 13, 7),
}


def public_functions(owner, prefix=""):
    """Each function and method of a module or a class, with its dotted name."""
    names = getattr(owner, "__all__", None) or [x for x in dir(owner) if not x.startswith("_")]
    for name in (*names, *(x for x in ("round", "sum") if hasattr(owner, x))):
        member = getattr(owner, name)
        if inspect.isfunction(member) or inspect.ismethod(member):
            yield prefix + name, member
        elif inspect.ismodule(owner) and (inspect.ismodule(member) or inspect.isclass(member)):
            yield from public_functions(member, f"{prefix}{name}.")


@cache
def keywords():
    """Pairs of a public function and a keyword that it takes, `rounding` or `saturate`."""
    functions = dict(public_functions(tc))
    if find_spec("torch"):
        functions |= public_functions(tc.torch, "torch.")
    return {
        (name, keyword)
        for name, function in functions.items()
        for keyword in {"rounding", "saturate"} & set(inspect.signature(function).parameters)
    }


@pytest.mark.parametrize(("name", "case", "rounding", "saturates"), list(rows()))
def test_a_row_is_what_the_function_does(name, case, rounding, saturates, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    fmt, exact, run = PROBES[f"{name}: {case}" if case else name]
    result = run()
    values = result if isinstance(result, list) else result.tolist()
    saturate = saturates in ("yes", "always")
    results = {
        mode.name: tc.convert(exact, fmt, rounding=mode, saturate=saturate).tolist()
        for mode in tc.Rounding
    }
    fitting = list(results) if rounding == "exact" else [rounding.split()[-1]]
    if name.endswith(("sqrt", "reciprocal", "exp", "log", "enclosure")):
        fitting += ["RNA", "RHB"]
    assert {mode for mode in results if results[mode] == values} == set(fitting)
    assert ((name, "rounding") in keywords()) != rounding.startswith(("only", "exact"))
    assert ((name, "saturate") in keywords()) or saturates in ("always", "never")


def test_no_function_is_left_out():
    borrowers = ("exact.", "golden.", "pto.Profile.")  # these take the defaults of others
    having = {name for name, _ in keywords() if not name.startswith(borrowers)}
    assert having - {name for name, *_ in rows()} == set()
