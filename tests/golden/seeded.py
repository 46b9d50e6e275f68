"""Explains seeded dumps with one to four faults each, and randomly corrupted ones.

    python tests/golden/seeded.py [COUNT [FIRST_SEED]]

The kernels are NumPy code that knows nothing of tilecast's regions or rules. A dump counts as
reproduced if `generate`, given the printed options, writes it byte for byte. The exit status is 1
if under 95% are, if a stated cause does not reproduce its dump, or if corruption gets a cause.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from support import faults, idioms
from support.command import tilecast

import tilecast as tc

ARITHMETIC = {"add": np.add, "multiply": np.multiply, "divide": np.divide}
FROM_FP32 = ["fp16", "bf16", "e4m3", "e5m2", "hif8", "e2m1", "s32", "s16", "s8", "u8", "s4"]
KERNELS = [
    *(("convert", "fp32", to) for to in FROM_FP32),
    *(("convert", "fp16", to) for to in ("e4m3", "e5m2", "e3m2", "bf16", "s8")),
    *(("convert", *pair) for pair in (("bf16", "e4m3"), ("s32", "fp16"), ("fp64", "fp32"))),
    ("quantize", "fp32", "s8"),
    ("quantize", "fp16", "u8"),
    *((name, "fp16", "fp16") for name in ARITHMETIC),
    ("divide", "fp32", "fp32"),
]
MULTIPLIER, ZERO_POINT = 0.25, 3


class Kernel:
    """A sound kernel on its inputs, and what it would give with other whole-kernel faults."""

    def __init__(self, rng):
        self.operation, self.source, self.to = KERNELS[rng.integers(len(KERNELS))]
        self.is_integer, self.bits = faults.is_integer(self.to), tc.get_format(self.to).bits
        self.mode = rng.choice(["rne", "rne", "rne", "rna", "rtz"])
        self.saturate = self.operation == "convert" and rng.random() < 0.4
        self.words = ["--op", self.operation, "--from", self.source, "--rounding", self.mode]
        options = {}
        if self.operation in ("convert", "quantize"):
            self.words += ["--to", self.to, *["--saturate"] * self.saturate]
            options["format"] = self.to
        if self.operation == "quantize":
            self.words += ["--multiplier", MULTIPLIER, "--zero-point", ZERO_POINT]
            options |= {"multiplier": MULTIPLIER, "zero_point": ZERO_POINT}
        size, seed = rng.choice([1024, 1024, 2048]), int(rng.integers(1000))
        case = tc.golden.generate(
            self.source, operation=self.operation, shape=int(size), seed=seed, **options
        )
        self.inputs = [x.codes for x in case.inputs]
        self.values = [faults.values_of(x, self.source) for x in self.inputs]
        with np.errstate(all="ignore"):
            self.exact = ARITHMETIC.get(self.operation, lambda x: x)(*self.values)
            if self.operation == "quantize":
                self.exact = self.exact * MULTIPLIER + ZERO_POINT

    def codes(self, planted):
        has_mode = planted & {*faults.MODES, *faults.OTHER_MODES}
        planted = planted if has_mode else planted | {self.mode}
        if self.operation == "convert":
            return faults.convert(*self.inputs, self.source, self.to, planted, self.saturate)
        if self.operation == "quantize":
            arguments = self.source, self.to, MULTIPLIER, ZERO_POINT
            return faults.quantize(*self.inputs, *arguments, planted)
        return faults.convert(self.exact.view(np.uint64), "fp64", self.to, planted)

    def whole_faults(self):
        """One of each list at most."""
        lists = [[*faults.MODES, *faults.OTHER_MODES]]
        if self.operation in ("convert", "quantize"):
            lists.append(
                ["no-saturate" if self.saturate or self.operation != "convert" else "saturate"]
            )
            if self.source == "fp32":
                lists += [["flush-inputs"], [f"via-{x}" for x in ("fp16", "bf16") if x != self.to]]
        if self.is_integer:
            lists[0] += idioms.TO_WHOLE
        else:
            lists += [["flush-results", "flush-unrounded"], ["positive-zero"]]
            lists += [["lost-carry", "masked-carry"]] * (self.to != "hif8")
        return lists

    @np.errstate(all="ignore")
    def regions(self, are_disjoint):
        x, size = self.exact, abs(self.exact)
        info = ml_dtypes.iinfo if self.is_integer else ml_dtypes.finfo
        high, low = 32768, -32768
        if self.to != "hif8":
            high, low = (float(getattr(info(faults.DTYPES[self.to]), x)) for x in ("max", "min"))
        if self.is_integer:
            near, far = (faults.whole_numbers(x, mode) for mode in ("ties-to-zero", "rna"))
        else:
            near, far = (faults.round_float(x, self.to, mode) for mode in ("ties-to-zero", "rna"))
        is_inside = (x <= high) & (x >= low)
        regions = {
            "NaN": np.isnan(x),
            "+inf": x == np.inf,
            "-inf": x == -np.inf,
            "zeros": x == 0,
            "overflow": np.isfinite(x) & (x > high),
            "negative overflow": np.isfinite(x) & (x < low),
        }
        if not faults.is_integer(self.source):
            tiny = [(abs(v) < faults.smallest_normal(self.source)) & (v != 0) for v in self.values]
            regions["subnormal inputs"] = np.any(tiny, axis=0)
        if not self.is_integer:
            regions["subnormal results"] = (size < faults.smallest_normal(self.to)) & (x != 0)
        regions["ties"] = is_inside & (near != far)
        if not self.is_integer:
            result = abs(faults.round_float(x, self.to, self.mode))
            regions["carries"] = is_inside & (result > size) & (np.frexp(result)[0] == 0.5)
        regions["negatives"] = x < 0
        taken = np.zeros(x.size, bool)
        for name, where in regions.items():
            regions[name] = where & ~taken if are_disjoint else where
            taken |= where
        return {name: x for name, x in (regions | {"the rest": ~taken}).items() if x.any()}


def _spoiled(kernel, codes, planted, rng):
    """Every code under one fault, and its name."""
    word, ones = codes.dtype.type, (1 << kernel.bits) - 1
    top = (ones + 1) // 2
    kind = rng.choice(["mode", "code", "sign", "mask", "step"])
    if kind == "mode":
        mode = rng.choice(faults.MODES)
        others = planted - {*faults.MODES, *faults.OTHER_MODES, *idioms.TO_WHOLE}
        return kernel.codes(others | {mode}), mode
    if kind == "code":
        code = int(rng.choice([0, top - 1, ones, rng.integers(ones), rng.integers(ones)]))
        return np.full_like(codes, code), hex(code)
    if kind == "step":
        step = int(rng.choice([1, -1, 1, -1, 2, -3]))
        return (codes + word(step & ones)) & word(ones), f"{step:+}"
    mask = top if kind == "sign" else int(rng.choice([1, 3, 1 << rng.integers(kernel.bits)]))
    verb, changed = [
        ("flip", codes ^ word(mask)),
        ("clear", codes & ~word(mask)),
        ("set", codes | word(mask)),
    ][rng.integers(3)]
    return changed, f"{verb} {mask:#x}"


class Dump(NamedTuple):
    kernel: Kernel
    codes: np.ndarray
    story: str


def faulty_dump(seed):
    """Each fault changes something."""
    rng = np.random.default_rng([1, seed])
    kernel, count, planted, story = Kernel(rng), rng.integers(1, 5), set(), []
    codes, lists = kernel.codes(planted), kernel.whole_faults()
    for position in rng.permutation(len(lists))[: rng.binomial(count, 0.3)]:
        name = str(rng.choice(lists[position]))
        if (changed := kernel.codes(planted | {name})).tobytes() != codes.tobytes():
            codes, planted, story = changed, planted | {name}, [*story, name]
    regions = kernel.regions(are_disjoint=rng.random() < 0.5)
    while len(story) < count and regions:
        name = rng.choice(list(regions))
        changed, fault = _spoiled(kernel, codes, planted, rng)
        if (changed != codes)[regions[name]].any():
            codes, story = np.where(regions.pop(name), changed, codes), [*story, f"{name}: {fault}"]
    return Dump(kernel, codes, "; ".join(story))


def corrupted_dump(seed):
    rng = np.random.default_rng([2, seed])
    kernel = Kernel(rng)
    codes, ones = kernel.codes(set()), (1 << kernel.bits) - 1
    count = rng.choice([1, 2, 5, 20, 200, codes.size // 2])
    at, how = rng.choice(codes.size, count, False), rng.choice(["any bits", "one bit", "last bit"])
    masks = {"any bits": rng.integers(1, ones + 1, count), "last bit": np.ones(count)}
    codes[at] ^= masks.get(how, 1 << rng.integers(0, kernel.bits, count)).astype(codes.dtype)
    return Dump(kernel, codes, f"{how} of {count}")


def judge(dump):
    """What `explain` made of it, and the options. It writes into the current folder."""
    kernel, files = dump.kernel, [f"x{number}.bin" for number in range(len(dump.kernel.inputs))]
    for path, x in zip(files, kernel.inputs, strict=True):
        x.tofile(path)
    data = faults.stored(dump.codes[None], kernel.bits, set())
    Path("dump.bin").write_bytes(data)
    outcome = tilecast("explain", *files, "dump.bin", *kernel.words, "--json")
    assert outcome.status in (0, 1), outcome.err
    causes, nearest = outcome.json["causes"], outcome.json["nearest"]

    def reproduces(finding):
        given = [word for path in files for word in ("--input", path)]
        again = tilecast("generate", "again", *given, *kernel.words, *finding["options"])
        return again.status == 0 and Path("again/golden.bin").read_bytes() == data

    shown = causes[0] if causes else nearest or {"options": []}
    if not all(cause["caveats"] or reproduces(cause) for cause in causes):
        verdict = "wrong"
    elif causes:
        verdict = "with a caveat" if shown["caveats"] else "reproduced"
    elif nearest:
        verdict = "reproduced, unproved" if reproduces(nearest) else "in part"
    else:
        verdict = "matches" if outcome.json["matches"] else "no cause"
    return verdict, " ".join(shown["options"])


def _tally(make, seeds, expected):
    verdicts = Counter()
    for seed in seeds:
        dump = make(seed)
        verdict, options = judge(dump)
        verdicts[verdict] += 1
        if verdict != expected or os.environ.get("VERBOSE"):
            words = " ".join(map(str, dump.kernel.words))
            print(
                f"{make.__name__}({seed}) {verdict}: {words} [{dump.story}] {options}", flush=True
            )
    print(make.__name__, dict(verdicts), flush=True)
    return verdicts


def main(count=500, first=0):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        faulty = _tally(faulty_dump, range(first, first + count), "reproduced")
        corrupted = _tally(corrupted_dump, range(first, first + count // 2), "no cause")
    is_good = faulty["reproduced"] >= 0.95 * count and not faulty["wrong"]
    return 0 if is_good and not corrupted["reproduced"] + corrupted["wrong"] else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
