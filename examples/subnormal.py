"""The vendor's Subnormal sample on the CPU: FP32 Div with and without flush-to-zero.

    python examples/subnormal.py [--scenario 1|2] [--length 1024] [--folder DIR]

Scenario 1 divides with PRECISION_1ULP_FTZ_FALSE, and scenario 2 with PRECISION_1ULP_FTZ_TRUE. The
files have the sample's names. Its own check looks at five elements; this one looks at all.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import tilecast as tc

LANES = 64  # a vector register holds 256 bytes
ALGOS = {1: "PRECISION_1ULP_FTZ_FALSE", 2: "PRECISION_1ULP_FTZ_TRUE"}
X, Y = "input/input_x.bin", "input/input_y.bin"
GOLDEN, OUTPUT = "output/golden.bin", "output/output.bin"
# The sample's five cases, as the powers of two of x and y.
CASES = [(-126, 2), (-125, -127), (-130, 1), (-130, -20), (-140, -145)]
DEVICE_NAN = 0x7FFFFFFF


def write_inputs(folder: Path, length: int) -> None:
    """The five cases, then tiny operands with normal quotients, which the wrapper gets right."""
    rng = np.random.default_rng(0)
    x = rng.integers(1, 0x007FFFFF, length) + (rng.integers(0, 3, length) << 23)
    y = rng.integers(1, 0x007FFFFF, length) + (rng.integers(0, 4, length) << 23)
    x[: len(CASES)], y[: len(CASES)] = tc.convert(np.ldexp(1.0, CASES).T, "fp32").codes
    x, y = tc.from_codes(x, "fp32"), tc.from_codes(y, "fp32")
    for name, array in ((X, x), (Y, y), (GOLDEN, tc.divide(x, y))):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        array.tofile(folder / name)


def run_kernel(folder: Path, scenario: int) -> None:
    x, y = (tc.load(folder / name, "fp32") for name in (X, Y))
    z = np.empty(x.size, np.float32)
    for start in range(0, x.size, LANES):
        vector = slice(start, start + LANES)
        tc.ascend.div(x[vector], y[vector], ALGOS[scenario], out=z[vector])
    tc.save(folder / OUTPUT, z)


def check(folder: Path, scenario: int) -> bool:
    x, y, golden, output = (tc.load(folder / name, "fp32") for name in (X, Y, GOLDEN, OUTPUT))
    expected = golden.codes
    if scenario == 2:
        flushed = tc.divide(x, y, flush_subnormals=True)
        expected = np.where(flushed.format.is_nan(flushed.codes), DEVICE_NAN, flushed.codes)

    print(f"Scenario {scenario}: {ALGOS[scenario]}")
    print(f"{'x':<8}{'class':<12}{'y':<8}{'class':<12}{'golden':<10}{'output':<10}class")
    for index, (x_power, y_power) in enumerate(CASES):
        print(
            f"2^{x_power:<6}{x[index].classify():<12}2^{y_power:<6}{y[index].classify():<12}"
            f"{golden.codes[index]:08X}  {output.codes[index]:08X}  {output[index].classify()}"
        )
    right, same = (np.count_nonzero(output.codes == codes) for codes in (expected, golden.codes))
    verdict = "pass" if right == output.size else "FAIL"
    print(f"{right} of {output.size} elements as expected, {same} equal to the golden: {verdict}\n")
    return right == output.size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenario", type=int, choices=ALGOS, help="by default both, in turn")
    parser.add_argument("--length", type=int, default=1024, help=f"a multiple of {LANES}")
    parser.add_argument("--folder", type=Path, help="keep the files here")
    arguments = parser.parse_args()
    if arguments.length < LANES or arguments.length % LANES:
        parser.error(f"the length must be a positive multiple of {LANES}, not {arguments.length}")

    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        try:
            write_inputs(folder, arguments.length)
            for scenario in [arguments.scenario] if arguments.scenario else ALGOS:
                run_kernel(folder, scenario)
                passed &= check(folder, scenario)
        except OSError as error:
            parser.error(str(error))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
