"""Choosing tensors by name and by shape."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from tilecast._support.arguments import get_whole_number
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError, ArgumentTypeError

Patterns = str | Iterable[str]


def select(
    tensors: Sequence[Tensor],
    include: Patterns,
    exclude: Patterns,
    min_ndim: int,
    is_spared: Callable[[Tensor], bool],
) -> list[Tensor]:
    """The floating-point tensors with enough axes that match `include` and not `exclude`.

    One that `is_spared` is taken only if `include` has its very name.
    """
    min_ndim = get_whole_number(min_ndim, "min_ndim", 0)
    wanted = get_patterns(include, "include")
    named = by_name(tensors, wanted, exclude)
    floats = [tensor for tensor in named if tensor.holds_weights]
    large = [tensor for tensor in floats if len(tensor.shape) >= min_ndim]
    chosen = [tensor for tensor in large if tensor.name in wanted or not is_spared(tensor)]
    if chosen:
        return chosen
    if large:
        reason = f"none is the weight of a layer; to take {large[0].name!r}, include that very name"
    elif floats:
        reason = f"none has {min_ndim} axes; lower min_ndim (--min-ndim) to take them"
    else:
        reason = "none holds floating-point weights" if named else "all are excluded"
    raise ArgumentError(f"no tensor is selected: {reason}")


def by_name(tensors: Sequence[Tensor], include: Patterns, exclude: Patterns) -> list[Tensor]:
    wanted, unwanted = get_patterns(include, "include"), get_patterns(exclude, "exclude")
    for pattern in (*wanted, *unwanted):
        if not any(matches(tensor.name, [pattern]) for tensor in tensors):
            problem = (
                f"no tensor matches {pattern!r}; a pattern covers the whole name, with * for any "
                f"text, and the first name is {tensors[0].name!r}"
            )
            if pattern in wanted:
                raise ArgumentError(problem)
            warnings.warn(problem, stacklevel=4)

    return [
        tensor
        for tensor in tensors
        if (not wanted or matches(tensor.name, wanted)) and not matches(tensor.name, unwanted)
    ]


def natural_order(tensor: Tensor) -> list[tuple[int, str]]:
    """Layer 2 comes before layer 10."""
    pieces = re.split(r"([0-9]+)", tensor.name)
    return [(len(piece) * (place % 2), piece) for place, piece in enumerate(pieces)]


def get_patterns(patterns: Patterns, name: str) -> list[str]:
    is_many = isinstance(patterns, Iterable) and not isinstance(patterns, str)
    listed = list(patterns) if is_many else [patterns]
    texts = [pattern for pattern in listed if isinstance(pattern, str)]
    if len(texts) < len(listed):
        raise ArgumentTypeError(f"{name} must be a pattern such as '*.mlp.*' or a list of them")
    return texts


def matches(name: str, patterns: list[str]) -> bool:
    # A name matches itself even if it has brackets in it.
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def some(names: Sequence[str]) -> str:
    """For a message."""
    return repr(names[0]) + (f" and {len(names) - 1} more tensors" if names[1:] else "")
