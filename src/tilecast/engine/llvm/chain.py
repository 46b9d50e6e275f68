"""Joins several runs of kernels into one job, so that the native entry can repeat them all.

The job's loop is `run_chain`. Its frame has the input, the script, scratch memory and the result.
A script is a list of words: the number of jobs, and then for each its length, its number of
patches, its words, and the patches. A patch is the position of an offset in the job, and the word
of the frame to add to it.
"""

import struct
from array import array
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tilecast.engine.kernel import Run, Words, variant_of
from tilecast.engine.llvm.executor import LONGEST_JOB, Compiled, control_words, runtime
from tilecast.engine.llvm.job import CACHE_LINE_BYTES, Header, Record, Role
from tilecast.engine.llvm.objects import data_address
from tilecast.engine.llvm.scalar import WORD_BYTES, Function
from tilecast.engine.runs import find_rows

_LONGEST_JOB_WORDS = 512


class Frame(IntEnum):
    INPUT = 0
    SCRIPT = 1
    SCRATCH = 2
    RESULT = 3


class Chain(NamedTuple):
    job: bytes
    scratch_bytes: int
    kept: object  # the script and the machine code, which the job points into


def chain_function() -> Function:
    f = Function("run_chain", 2)
    frame, _ = f.parameters
    script, job = frame[Frame.SCRIPT], f.reserve(f.word(_LONGEST_JOB_WORDS))
    cursor, flags = f.variable(script.at(1)), f.variable()
    with f.count(0, script[0]):
        length, count, words = cursor[0][0], cursor[0][1], cursor[0].at(2)
        job.copy_from(words, length * WORD_BYTES)
        with f.count(0, count) as number:
            patch = words.at(length + number * 2)
            job[patch[0]] += frame[patch[1]]
        flags[0] |= f.call(runtime().code.address("run_job"), job)
        cursor[0] = words.at(length + count * 2)
    f.leave(flags[0])
    return f


def record_chain(loop: int, runs: Sequence[Run], source: Words, result: Words) -> Chain | None:
    """Returns a job that repeats `runs`, or None if one of them is not compiled or needs a copy.

    The runs must be all that led from `source` to `result`, apart from copies.
    """
    written = _owner(runs[-1].output)
    if source.size > LONGEST_JOB or written is not _owner(result) or written.size != result.size:
        return None
    # For each array that owns memory: the word of the frame, and the address that it stands for.
    places = {id(_owner(source)): (Frame.INPUT, data_address(source))}
    places[id(_owner(result))] = Frame.RESULT, data_address(result)
    script, scratch_bytes, threads, codes = array("q", [0]), 0, 1, []
    for kernel, inputs, output in runs:
        rows = find_rows(kernel, inputs, [output])
        compiled = rows and kernel.compiled.get(variant_of(rows.accesses, False))
        if not isinstance(compiled, Compiled):
            return None
        if any(isinstance(x, np.ndarray) and id(_owner(x)) not in places for x in inputs):
            return None  # Python made this input, as a copy
        if id(owner := _owner(output)) not in places:
            places[id(owner)] = Frame.SCRATCH, data_address(owner) - scratch_bytes
            scratch_bytes += owner.nbytes + -owner.nbytes % CACHE_LINE_BYTES
        operands = [*inputs, output]
        arrays = [(n, id(_owner(x))) for n, x in enumerate(operands) if isinstance(x, np.ndarray)]
        codes.append(compiled)
        for job in compiled.jobs(operands, output.size, rows, kernel.steps(inputs)):
            words, patches = array("q", job), array("q")
            if len(words) > _LONGEST_JOB_WORDS:
                return None
            for number, key in arrays:
                position = len(Header) + number * len(Record) + Record.BASE
                words[position] -= places[key][1]
                patches.extend([position, places[key][0]])
            script.extend([len(words), len(arrays), *words, *patches])
            script[0] += 1
            threads = max(threads, words[Header.THREADS])

    header = dict.fromkeys(Header, 0) | {
        Header.LOOP: loop,
        Header.GROUP: source.size,  # so that it is never cut
        Header.CONTROL: control_words(None)[0],
        Header.RECORDS: len(Frame),
        Header.ROW_LANES: source.size,
        Header.PIECE_LANES: source.size,
        Header.STOP: 1,
        Header.THREADS: threads,  # its one piece runs on the caller's, but these must exist
    }
    bases = (script.buffer_info()[0] if word is Frame.SCRIPT else 0 for word in Frame)
    whole = [*header.values(), *(field for base in bases for field in (base, 0, Role.OTHER))]
    return Chain(struct.pack(f"{len(whole)}q", *whole), scratch_bytes, (script, codes))


def _owner(words: Words) -> Words:
    while isinstance(words.base, np.ndarray):
        words = words.base
    return words
