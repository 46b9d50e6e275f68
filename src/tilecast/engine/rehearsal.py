"""Turning a call that has just run into one that the native entry can repeat. It loads LLVM."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from tilecast.engine.kernel import Kernel, Operand, Words
from tilecast.engine.llvm.executor import Compiled
from tilecast.engine.llvm.pool import MOST_THREADS
from tilecast.engine.llvm.replay import Binding, plan_of
from tilecast.engine.selection import compiled_already
from tilecast.engine.strides import find_rows, plain_accesses, with_longer_rows
from tilecast.engine.threads import thread_count

_MOST_CHECKED = 1 << 15  # words; checking more, one by one, is slower than Python


def record_call(
    kernel: Kernel,
    given: Sequence[Operand],
    inputs: Sequence[Operand],
    outputs: Sequence[Words],
    arrays: Mapping[int, range | None],
    is_fixed: bool,
) -> tuple[bytes, bytes, Compiled] | None:
    """Returns the job, the plan and the code with which the entry repeats a call, or None if it
    cannot.

    `inputs` are the `given` operands after broadcasting. `arrays` has the positions of those that
    change from call to call, each with the range that its words must lie in, if any. If `is_fixed`,
    the job is for these shapes and strides only. If not, it is for contiguous arrays of any one
    shape.
    """
    bindings, shape = [], outputs[0].shape
    if list(arrays) != [place for place, x in enumerate(inputs) if isinstance(x, np.ndarray)]:
        return None
    for place, legal in arrays.items():
        array = cast(Words, given[place])
        if legal is None or legal == range(1 << 8 * array.itemsize):
            bindings.append(Binding(place))
        elif array.itemsize == 4 and array.flags.c_contiguous and array.size <= _MOST_CHECKED:
            bindings.append(Binding(place, array.size, legal.start, legal.stop))
        else:
            return None

    operands = [*inputs, *outputs]
    rows = find_rows(kernel, inputs, outputs) if is_fixed else None
    if is_fixed and (rows is None or with_longer_rows(operands, shape) is not operands):
        return None  # the call needs a copy, which only Python makes
    if kernel.folds or kernel.group > 1 or not outputs[0].flags.c_contiguous:
        return None
    accesses = rows.accesses if rows else plain_accesses(inputs)
    if (compiled := compiled_already(kernel, accesses, len(outputs) > 1)) is None:
        return None
    if is_fixed:
        job, *more = compiled.jobs(operands, outputs[0].size, rows)
    else:
        job, more = compiled.whole_job(operands, 0, min(thread_count(), MOST_THREADS)), []
    return None if more else (job, plan_of(bindings, len(inputs), is_fixed, shape), compiled)
