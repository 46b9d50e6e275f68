"""The one way in which sets of causes are tried: a beam search."""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
EVERY = None  # a width that drops nothing


def beam_search(
    start: Node,
    successors: Callable[[Node], Iterable[Node]],
    distance: Callable[[Node], float],
    widths: Sequence[int | None],
    is_progress: Callable[[float, float], bool] = operator.lt,
    is_done: Callable[[int], bool] = lambda depth: False,
) -> dict[Node, float]:
    """Adds one cause after another, and returns the distance of every set that was tried.

    Args:
        successors: Gives the sets that have one more cause than a set.
        distance: How far the result of a set is from the dump.
        widths: For each round, how many of the nearest sets of the round before are extended.
        is_progress: Takes a set's distance and its parent's. Only a set that passes is extended.
        is_done: Takes the number of finished rounds, and can end the search early.
    """
    distances, level = {start: distance(start)}, [start]
    for depth, width in enumerate(widths, 1):
        parents, level = sorted(level, key=distances.__getitem__)[:width], []
        for parent in parents:
            for node in successors(parent):
                if node not in distances:
                    distances[node] = distance(node)
                    if is_progress(distances[node], distances[parent]):
                        level.append(node)
        if is_done(depth):
            break
    return distances
