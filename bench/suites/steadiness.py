"""A cast costs about the same whatever its mode, its data and its size."""

from functools import partial

import numpy as np

import tilecast as tc
from bench.harness import MI, gaussian, milliseconds, race, report
from bench.suites.elementwise import NARROW


def run() -> None:
    usual = gaussian(16 * MI)
    codes = usual.view(np.uint32)
    nans = (codes | 0x7F800001).view(np.float32)
    subnormals = (codes & 0x807FFFFF).view(np.float32)
    for name in NARROW:
        modes = {x.name: partial(tc.convert, usual, name, rounding=x) for x in tc.Rounding}
        tiny = usual * np.float32(tc.get_format(name).smallest_normal / 4)
        inputs = {"NaNs": nans, "subnormals": subnormals, "subnormal results": tiny}
        seconds = race(modes | {key: partial(tc.convert, x, name) for key, x in inputs.items()})
        for label, cases in (("mode", modes), ("input", inputs)):
            slowest = max(cases, key=seconds.__getitem__)
            report(
                f"fp32 to {name}, time of the slowest {label} to the usual",
                seconds[slowest] / seconds["RNE"],
                at_most=1.5,
                detail=milliseconds({key: seconds[key] for key in ("RNE", slowest)}),
            )

    large = np.tile(usual, 10)
    for name in ("e4m3", "hif8", "bf16"):
        sizes = {f"{x.size // MI} Mi": partial(tc.convert, x, name) for x in (usual, large)}
        seconds = race(sizes)
        report(
            f"fp32 to {name}, time per element at 160 Mi to 16 Mi",
            seconds["160 Mi"] / 10 / seconds["16 Mi"],
            at_most=1.3,
            detail=milliseconds(seconds),
        )
