"""The time and the memory of `expect` and `judge` together, against the plain golden's."""

import multiprocessing
import os
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tilecast as tc
from bench.harness import MI, Table, one_thread, verdict
from bench.kernels import torch_goldens
from bench.kernels.cases import Case, Golden, as_tensor
from bench.kernels.catalog import KERNELS, Draw, decoder_layer_inputs

_LAYER_TOKENS = (128, 256, 512)
_SHORTEST_TARGETED_SECONDS = 0.002
# These take under a millisecond at their usual size, so they are measured with more rows too.
_ENLARGED = (
    *("softmax", "rms_norm", "rms_norm_int8", "layer_norm", "rope"),
    *("gelu", "fast_gelu_fp16", "residual", "cross_entropy"),
)
_ENLARGEMENT = 16


class Subject(NamedTuple):
    name: str
    library: str = "torch"
    rows: int = 0  # 0 stands for the kernel's usual size

    def __str__(self) -> str:
        size = f", {self.rows:,} rows" if self.rows else ""
        return f"{self.name}{size}, {self.library}"


def gated_fp16(x, gate):
    """Unlike `fast_gelu_fp16`, it has two inputs, so a table of distinct values cannot serve."""
    return x * gate.sigmoid()


def report(names: list[str]) -> None:
    usual = [Subject(name, library) for name in names for library in ("torch", "NumPy")]
    usual = [subject for subject in usual if _golden(subject)]
    subjects = [
        *usual,
        *(
            subject._replace(rows=_ENLARGEMENT * len(_golden(subject).inputs[0]))
            for subject in usual
            if subject.name in _ENLARGED
        ),
        Subject("gated_fp16", rows=1024),
        *(Subject("decoder_layer", rows=tokens) for tokens in _LAYER_TOKENS),
    ]
    seconds = _in_new_process(_seconds, subjects)
    # glibc then gives freed arrays back at once, so that the resident memory is what is in use.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    peaks = _in_new_process(_peaks, subjects)
    headings = "Golden, ms", "Time, as a ratio", "Target", "Golden, MiB", "Memory, as a ratio"
    table = Table("Cost", "Kernel:", *headings, "Target")
    for subject, (plain, ours), (low, high) in zip(subjects, seconds, peaks, strict=True):
        target = verdict(ours / plain, at_most=8) if plain >= _SHORTEST_TARGETED_SECONDS else ""
        memory = low / MI, high / low, verdict(high / low, at_most=10)
        table.row(str(subject), 1e3 * plain, ours / plain, target, *memory)


def _in_new_process(measure, subjects):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return list(process.map(measure, subjects))


def _golden(subject: Subject) -> Golden | None:
    name, library, rows = subject
    draw = Draw("normal", 0)
    if name == "decoder_layer":
        function, inputs = torch_goldens.decoder_layer, decoder_layer_inputs(draw, rows)
    elif name == "gated_fp16":
        function, inputs = gated_fp16, [draw((rows, 3072), np.float16) for _ in range(2)]
    else:
        golden = Case(KERNELS[name], "normal", 0).golden(library)
        if not rows:
            return golden
        draws = [KERNELS[name].draw_inputs(draw) for _ in range(_ENLARGEMENT)]
        # A vector, such as a gain, serves all rows.
        inputs = [np.concatenate(x) if x[0].ndim > 1 else x[0] for x in zip(*draws, strict=True)]
        function = golden.function
    return Golden(
        library, function, tuple(map(as_tensor, inputs) if library == "torch" else inputs)
    )


def _contenders(golden: Golden):
    results = golden.run()
    dump = results if len(results) > 1 else results[0]
    return golden.run, lambda: tc.golden.expect(golden.function, golden.inputs).judge(dump)


def _seconds(subject) -> list[float]:
    """The median CPU time of each contender on one thread. They take turns, after a warm-up."""
    with one_thread():
        contenders = _contenders(_golden(subject))
        rounds = [[_cpu_seconds(contender) for contender in contenders] for _ in range(6)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def _cpu_seconds(contender) -> float:
    start = time.process_time()
    contender()
    return time.process_time() - start


def _peaks(subject) -> list[int]:
    """The bytes of the inputs, plus the most that each contender adds to the resident memory."""
    golden, peaks = _golden(subject), []
    with one_thread():
        for contender in _contenders(golden):
            contender()
            Path("/proc/self/clear_refs").write_text("5")  # which resets Linux's record of the peak
            before = _peak_bytes()
            contender()
            added = max(_peak_bytes() - before, 0)  # Linux's count is off by some pages
            peaks.append(sum(x.nbytes for x in golden.inputs) + added)
    return peaks


def _peak_bytes() -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
