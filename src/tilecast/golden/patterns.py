"""Patterns in a dump's errors that show how a kernel combined its elements."""

import numpy as np

from tilecast.formats import Codes, Format
from tilecast.golden.layouts import divisors
from tilecast.golden.noise import spacing, values, widest_noise
from tilecast.golden.wording import counted
from tilecast.program.products import Floats

_LONGEST_RUN = 1024
_FEWEST_GROUPS = 64
_LEAST_CHANGE = 0.02  # of a group's sum of squares; less may be rounding
_SIDE = 95  # of the corner in which a rank is sought; from 96 up, OpenBLAS starts its threads
_GAP = 8  # between the last singular value that counts and the first one of the noise
_FLAT = 5  # between the first singular value of noise and its middle one


@np.errstate(all="ignore")
def describe_rank(dump: Codes, golden: Codes, fmt: Format) -> str:
    """A sentence about matrices whose errors are a product of thin ones, or else "".

    Each term of a matrix product is a column times a row, so n wrong terms give the rank n.
    """
    if dump.ndim < 2 or min(dump.shape[-2:]) < _GAP:
        return ""
    # The last row and column may have read anything at all.
    corner = (0,) * (dump.ndim - 2) + tuple(slice(min(x - 1, _SIDE)) for x in dump.shape[-2:])
    expected = values(golden[corner], fmt)
    errors = values(dump[corner], fmt) - expected
    typical, ulp = np.median(np.abs(errors)), np.median(spacing(expected, fmt))
    # Errors that are nearly all alike have the rank 1 too, but a biased rounding gives those.
    if not (typical > 2 * ulp and errors.std() > typical / 4):
        return ""
    most_noise = 2 * ulp + widest_noise(golden[corner].ravel(), fmt).absolute
    for axis in (0, 1):  # so that no large row or column counts for more than the others
        errors = errors / np.abs(errors).mean(axis, keepdims=True)
    if not np.isfinite(errors).all():
        return ""
    sizes = np.linalg.svd(errors, compute_uv=False)
    sizes += 1e-12 * sizes[0]
    for rank in range(1, sizes.size * 3 // 4):
        is_rest_noise = sizes[rank] < _FLAT * sizes[(rank + sizes.size) // 2]
        is_rest_noise &= typical * np.linalg.norm(sizes[rank:]) < most_noise * np.linalg.norm(sizes)
        if sizes[rank - 1] > _GAP * sizes[rank] and is_rest_noise:
            return (
                f"The errors form a matrix of rank {rank}. In a matrix product, that is so if each "
                f"sum has {counted(rank, 'term')} too many, too few or wrong."
            )
    return ""


@np.errstate(all="ignore")
def describe_rotation(dump: Floats, golden: Floats, columns: int) -> str:
    """A sentence about flat values in rows of `columns`, or "" if no groups keep their sums.

    A rotation, as in RoPE, keeps the sum of the squares of the two elements that it mixes. So two
    rotations of one input have the same sums in the smallest groups that hold the pairs of both.
    """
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
