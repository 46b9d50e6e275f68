"""From a candidate to what the user reads and pastes."""

from dataclasses import dataclass

import numpy as np

from tilecast.control import Rounding
from tilecast.formats import Codes
from tilecast.golden.elements import code_and_value, counted, is_nan
from tilecast.golden.explaining.command_line import Origin, changed_options, reproducing_command
from tilecast.golden.explaining.search import Candidate, applied
from tilecast.golden.job import Job, run
from tilecast.golden.operations.causes import Cause
from tilecast.golden.operations.quirks import SIGNED_NAN, nan_cause

NAN_BITS, PADDING = "nan-bits", "padding"
_MODES = {mode.value for mode in Rounding} | {"hybrid"}


@dataclass(frozen=True)
class Finding:
    """One cause, or a few that act together."""

    names: tuple[str, ...]
    text: str
    options: tuple[str, ...]  # to add to `explain` or `generate`
    command: str | None = None  # writes the dump again, if the inputs are files
    caveats: tuple[str, ...] = ()  # what the options leave unreproduced

    @property
    def title(self) -> str:
        return " + ".join(map(label, self.names))


def label(name: str) -> str:
    return name.upper() if name in _MODES else name


@dataclass(frozen=True)
class Describer:
    job: Job
    pad: int
    origin: Origin | None

    def finding(self, candidate: Candidate, output: Codes | None) -> Finding:
        """With the candidate's `output`, which must match, NaN codes and padding are settled."""
        storage, numeric = candidate.storage, candidate.numeric
        named = [(cause.name, cause.text) for cause in numeric] + list(storage.causes)
        job, pad, caveats = applied(self.job, numeric), self.pad, []

        if output is not None:
            nan, unmatched = self._nan_cause(job, candidate, output)
            if nan:
                job = nan.as_quirk(job)
                named.append((nan.name, nan.text))
            elif unmatched:
                named.append((NAN_BITS, "NaNs have other bits, such as a sign or a payload"))
                caveats.append(f"the bits of {counted(unmatched, 'NaN')}; verify with --equal-nan")

            padding = storage.padding()
            if padding.size and (padding != padding[0]).any():
                named.append((PADDING, "the padding holds other data"))
                caveats.append("the padding; verify with --valid, or with the row stride")
            elif padding.size and padding[0] != pad:
                pad = int(padding[0])
                named.append((PADDING, f"the padding holds {code_and_value(pad, job.destination)}"))
            if (
                job.destination.bits == 4
                and not storage.is_packed
                and storage.dump.words.max() > 0xF
            ):
                caveats.append("the copies of the sign in the high nibbles")
            if storage.has_tail:
                caveats.append("what follows the last row")

        stored = dict(storage.changes) | (
            {"pad": job.destination.hex(pad)} if pad != self.pad else {}
        )
        return Finding(
            names=tuple(name for name, _ in named),
            text="; ".join(text for _, text in named),
            options=changed_options(self.job, job, stored),
            command=reproducing_command(job, self.origin, stored, pad) if self.origin else None,
            caveats=tuple(caveats),
        )

    def _nan_cause(self, job: Job, candidate: Candidate, output: Codes) -> tuple[Cause | None, int]:
        """What gives the dump's NaN codes, and how many differ without it."""
        fmt, storage = job.destination, candidate.storage
        at = np.flatnonzero(is_nan(output, fmt))
        at = at[storage.is_written(at)]
        held = storage.read(at)
        unmatched = int(np.count_nonzero(held != output[at]))
        if not unmatched or any(cause.name.startswith("nan=") for cause in job.quirks):
            return None, unmatched
        part = job.select(lambda values: values[at])
        for cause in (nan_cause(int(held[0]), fmt), SIGNED_NAN):
            if cause.applies(job) and np.array_equal(run(cause.as_quirk(part)).codes, held):
                return cause, unmatched
        return None, unmatched
