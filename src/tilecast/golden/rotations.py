"""Which elements a kernel mixes, as far as a dump and its golden show that.

A rotation, as in RoPE, keeps the sum of the squares of the two elements that it mixes. So two
rotations of one input have the same sums in the smallest groups that hold the pairs of both.
"""

import numpy as np

from tilecast.golden.layouts import divisors
from tilecast.program.products import Floats

_LONGEST_RUN = 1024
_FEWEST_GROUPS = 64
_LEAST_CHANGE = 0.02  # of a group's sum of squares; less may be rounding


@np.errstate(all="ignore")
def describe_rotation(dump: Floats, golden: Floats, columns: int) -> str:
    """A sentence about flat values in rows of `columns`, or "" if no groups keep their sums."""
    changes, sizes = dump**2 - golden**2, golden**2
    runs = [x for x in (*divisors(columns), columns) if x % 2 == 0 and x <= _LONGEST_RUN]
    # The two axes of length 2 lead from an element to the others of its group.
    pairs = [(-1, 2, run // 2, 1) for run in runs]
    fours = [(-1, 2, run // 4, 2) for run in runs if run % 4 == 0]
    for shapes in (pairs, fours):
        shares = {x: _share_left(changes.reshape(x), sizes.reshape(x)) for x in shapes}
        if shares and shares[best := min(shares, key=shares.__getitem__)] < 0.5:
            return _text(best[2] * best[3], shapes is fours, is_exact=shares[best] < 0.1)
    return ""


def _share_left(changes: Floats, sizes: Floats) -> float:
    """How much of the changes is left in each group's sum, against sums of unrelated elements."""
    changes, sizes = (x.swapaxes(1, 2).reshape(-1, 2 * x.shape[3]) for x in (changes, sizes))
    totals = np.abs(changes).sum(axis=1)
    has_changed = totals > _LEAST_CHANGE * sizes.sum(axis=1)
    shares = changes[has_changed] / totals[has_changed, None]
    if len(np.unique(shares[:, 0])) < _FEWEST_GROUPS:
        return np.inf
    # Each element takes the size of its share with it, but its sign comes from another group.
    signs = np.random.default_rng(0).choice([-1, 1], shares.shape)
    return float(np.abs(shares.sum(axis=1)).mean() / np.abs((shares * signs).sum(axis=1)).mean())


def _text(distance: int, is_four: bool, is_exact: bool) -> str:
    same = "the same" if is_exact else "nearly the same"
    if is_four:
        return (
            f"The elements 2i, 2i + 1, 2i + {distance} and 2i + {distance + 1} have {same} sum of "
            "squares in the dump and the golden. That is so if both are rotations, as in RoPE, and "
            "one pairs neighbours where the other pairs the halves of each "
            f"{2 * distance} elements."
        )
    pair = "2i and 2i + 1" if distance == 1 else f"i and i + {distance}"
    return (
        f"The elements {pair} have {same} sum of squares in the dump and the golden. That is so if "
        "these pairs are rotated by other angles, as by a wrong position or sign in RoPE."
    )
