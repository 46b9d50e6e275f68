"""From a candidate to what the user reads and pastes."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from tilecast.control import Rounding
from tilecast.formats import Codes
from tilecast.golden.elements import code_and_value, counted, is_nan
from tilecast.golden.explaining.search import Candidate, applied
from tilecast.golden.job import CONVERT, DIVIDE, QUANTIZE, Job, needed_options, options_of, run
from tilecast.golden.operations.causes import Cause
from tilecast.golden.operations.quirks import SIGNED_NAN, nan_cause

NAN_BITS, PADDING = "nan-bits", "padding"
_COMMANDS = {CONVERT: "convert", QUANTIZE: "quantize", DIVIDE: "div"}
_UNDO = {"flush": ("--no-flush-subnormals",), "algo": ("--algo", "none")}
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
class Origin:
    """The files of the inputs, and the options that were given to read them and to write."""

    paths: tuple[str, ...]
    options: dict[str, str] = field(default_factory=dict)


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

        stored = [*storage.words, *("--pad", job.destination.hex(pad)) * (pad != self.pad)]
        return Finding(
            names=tuple(name for name, _ in named),
            text="; ".join(text for _, text in named),
            options=(*self._changes(job), *stored),
            command=self._command(job, stored, pad),
            caveats=tuple(caveats),
        )

    def _nan_cause(self, job: Job, candidate: Candidate, output: Codes) -> tuple[Cause | None, int]:
        """What gives the dump's NaN codes, and how many differ without it."""
        fmt, storage = job.destination, candidate.storage
        at = np.flatnonzero(is_nan(output, fmt))
        at = at[storage.is_written(at)]
        held = storage.read(at)
        unmatched = int(np.count_nonzero(held != output[at]))
        if not unmatched or any(name.startswith("nan=") for _, name, _ in job.quirks):
            return None, unmatched
        part = job.select(lambda values: values[at])
        for cause in (nan_cause(int(held[0]), fmt), SIGNED_NAN):
            if cause.applies(job) and np.array_equal(run(cause.as_quirk(part)).codes, held):
                return cause, unmatched
        return None, unmatched

    def _changes(self, job: Job) -> list[str]:
        before, after = options_of(self.job), options_of(job)
        changed = [name for name, words in after.items() if words != before[name]]
        # Another profile may bring another default mode.
        if "profile" in changed and "rounding" not in changed and "rounding" in needed_options(job):
            changed.insert(0, "rounding")
        words = [word for name in changed for word in after[name] or _UNDO[name]]
        given = {name for _, name, _ in self.job.quirks}
        return words + _quirk_words(name for _, name, _ in job.quirks if name not in given)

    def _command(self, job: Job, stored: list[str], pad: int) -> str | None:
        if self.origin is None:
            return None
        paths = ["./" * path.startswith("-") + path for path in self.origin.paths]
        options = self.origin.options | dict(zip(stored[::2], stored[1::2], strict=True))
        if options.get("--out-layout") in ("nd", "dn"):
            options.pop("--out-fractal", None)
        settings = [word for words in needed_options(job).values() for word in words]
        if job.quirks or pad:
            start = ["generate", "reproduced", *(w for path in paths for w in ("--input", path))]
            start += ["--op", QUANTIZE] * (job.operation == QUANTIZE)
            settings += _quirk_words(name for _, name, _ in job.quirks)
            options |= {"--pad": job.destination.hex(pad)} if pad else {}
        else:
            start = [_COMMANDS[job.operation], *paths, "reproduced.bin"]
        if not pad:
            options.pop("--pad", None)
        rest = [word for pair in options.items() for word in pair]
        return shlex.join(["tilecast", *start, *settings, *rest])


def _quirk_words(names: Iterable[str]) -> list[str]:
    return [word for name in names for word in ("--quirk", name)]
