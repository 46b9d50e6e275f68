"""Gives every dump of a case to our judge and to the usual tolerances, and counts the outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import tilecast as tc
from bench.kernels.cases import Case, Dump
from bench.kernels.device import Fault

# The defaults of torch.testing.assert_close, as rtol and atol, except that int8 may be off by 1.
_TORCH_TOLERANCES = {
    "float32": (1.3e-6, 1e-5),
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "int8": (0, 1),
}
_VENDOR_STANDARDS = {"int8": "ascend-quantize", "int64": "ascend-cast"}


@dataclass(frozen=True)
class Outcome:
    kernel: str
    distribution: str
    seed: int
    library: str
    fault: Fault | None
    status: str
    vendor_passes: bool
    torch_passes: bool
    report: str

    def __str__(self) -> str:
        what = f"{self.fault.kind.value} at {self.fault.at}" if self.fault else "legal"
        where = f"{self.kernel} in {self.library}, {self.distribution}, seed {self.seed}"
        return f"{where}: {what}: {self.status}"


def score(case: Case, devices: int, libraries=("torch", "NumPy")) -> Iterator[Outcome]:
    """One `expect` for each golden serves all the dumps."""
    goldens = [golden for library in libraries if (golden := case.golden(library))]
    dumps = [*case.legal_dumps(devices), *case.faulty_dumps()] if goldens else []
    for golden in goldens:
        expected = tc.golden.expect(golden.function, golden.inputs)
        plain = golden.run()
        for dump in dumps:
            verdict = expected.judge(dump.argument)
            yield Outcome(
                case.kernel.name,
                case.distribution,
                case.seed,
                golden.library,
                dump.fault,
                verdict.status,
                *_usual_verdicts(dump, plain),
                str(verdict),
            )


def _usual_verdicts(dump: Dump, plain: tuple) -> tuple[bool, bool]:
    by_vendor = by_torch = True
    for got, wanted in zip(dump.outputs, plain, strict=True):
        standard = _VENDOR_STANDARDS.get(got.dtype.name, "ascend-float")
        by_vendor &= bool(tc.golden.verify(got, wanted, standard=standard))
        values = wanted.astype(float) if isinstance(wanted, np.ndarray) else wanted.double().numpy()
        tolerances = _TORCH_TOLERANCES.get(got.dtype.name, (0, 0))
        by_torch &= np.allclose(got.astype(float), values, *tolerances)
    return by_vendor, by_torch
