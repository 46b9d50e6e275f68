"""Views of a tensor in which each group's scale broadcasts over its elements."""

import math

from tilecast.engine.torch_executor import Tensor, torch


class Groups:
    """`spans` says how many neighbours along each axis form a group.

    An axis with several groups becomes two, and short groups are filled up with zeros. With
    `finer` spans, each smaller than the last, it gets one more axis for each of those.
    """

    def __init__(
        self, shape: tuple[int, ...], spans: tuple[int, ...], finer: tuple[int, ...] = ()
    ) -> None:
        self._shape = shape
        self._cuts: dict[int, tuple[int, ...]] = {}
        self._within: list[int] = []  # the axes of a split tensor that run through a group
        place = 0
        for axis, (length, span) in enumerate(zip(shape, spans, strict=True)):
            if span > 1 and (finer or span < length):
                levels = zip((span, *finer), (*finer, 1), strict=True)
                self._cuts[axis] = tuple(outer // inner for outer, inner in levels)
                self._within += range(place + 1, place + 2 + len(finer))
                place += 1 + len(finer)
            elif span > 1:
                self._within.append(place)
            place += 1

    def split(self, words: Tensor) -> Tensor:
        for axis, lengths in reversed(self._cuts.items()):
            span = math.prod(lengths)
            count = (words.shape[axis] + span - 1) // span
            if missing := count * span - words.shape[axis]:
                after = (0, 0) * (words.ndim - 1 - axis)
                words = torch.nn.functional.pad(words, (*after, 0, missing))
            words = words.unflatten(axis, (count, *lengths))
        return words

    def largest(self, words: Tensor, level: int = 0) -> Tensor:
        """Of each group in a split tensor; from level 1 on, of each finer one."""
        return words.amax(self._within[level:], keepdim=True) if self._within else words

    def join(self, words: Tensor) -> Tensor:
        for axis, lengths in self._cuts.items():
            words = words.flatten(axis, axis + len(lengths)).narrow(axis, 0, self._shape[axis])
        return words
