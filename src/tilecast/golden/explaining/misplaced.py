"""What no cause gives may be right results in wrong places."""

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes
from tilecast.golden.job import Job, run
from tilecast.golden.moves.result import Move, Whereabouts
from tilecast.golden.moves.search import MOST_ELEMENTS, find_moves, spread
from tilecast.golden.operations.causes import Cause, causes_for
from tilecast.placement.shapes import Shape

_SAMPLE = 1024


def misplacement(job: Job, output: Codes, dump: Codes, region: Shape) -> list[str]:
    """The lines for a report, if any move is proved. `output` is that of the flat `job`."""
    if dump.size > MOST_ELEMENTS:
        return []
    found, model = find_moves(dump, output, job.destination, region), "the model"
    if found.moves and found.left and (cause := _beside(found.moves[0], job, dump)):
        better = find_moves(dump, cause.output(job).codes, job.destination, region)
        if 2 * better.left < found.left:
            found, model = better, f"the model under {cause.name} ({cause.text})"
    return _lines(found, model)


def plain_misplacement(output: Array, dump: Codes) -> list[str]:
    if dump.size > MOST_ELEMENTS:
        return []
    return _lines(find_moves(dump, output.codes.ravel(), output.format, output.shape), "the model")


def _lines(found: Whereabouts, model: str) -> list[str]:
    heading = f"Results are misplaced or missing. With {model} as the golden:"
    return [heading, *found._lines()] if found.moves else []


def _beside(move: Move, job: Job, dump: Codes) -> Cause | None:
    """A fault of value leaves a move with scattered elements. This cause fills in the most."""
    if move._reach is None:
        return None
    at = spread(np.flatnonzero((move._reach >= 0) & (move._reach < dump.size)), _SAMPLE)
    sources = move._reach[at]
    sample = job.select(lambda values: values[sources])
    causes = [x for x in causes_for(sample) if not x.is_rare]
    causes = [x for x in causes if x.apply(sample).destination == job.destination]
    hits = [np.count_nonzero(x.output(sample).codes == dump[at]) for x in causes]
    is_better = hits and max(hits) > np.count_nonzero(run(sample).codes == dump[at])
    return causes[int(np.argmax(hits))] if is_better else None
