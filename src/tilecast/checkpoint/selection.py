"""Choosing tensors by name and by shape."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import translate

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
    why_unfit: Callable[[Tensor], str | None] = lambda _: None,
) -> list[Tensor]:
    """The floating-point tensors with enough axes that match `include` and not `exclude`.

    A tensor that `is_spared` is taken only if `include` has its exact name, or its layer's. One
    for which `why_unfit` gives a reason is never taken.
    """
    min_ndim = get_whole_number(min_ndim, "min_ndim", 0)
    wanted = get_patterns(include, "include")

    def suitable(named: Sequence[Tensor], problem: str) -> list[Tensor]:
        floats = [tensor for tensor in named if tensor.holds_weights]
        large = [tensor for tensor in floats if len(tensor.shape) >= min_ndim]
        fit = [tensor for tensor in large if why_unfit(tensor) is None]
        chosen = [
            tensor
            for tensor in fit
            if tensor.name in wanted
            or tensor.name.removesuffix(".weight") in wanted
            or not is_spared(tensor)
        ]
        if chosen:
            return chosen
        if fit:
            reason = f"tensors such as {fit[0].name!r} are taken only by their exact names"
        elif large:
            typical = large[len(large) // 2]  # more typical than the first, which is an embedding
            reason = f"{typical.name!r} {why_unfit(typical)}"
        elif floats:
            reason = f"none has {min_ndim} axes; lower min_ndim (--min-ndim) to take them"
        else:
            reason = "none holds floating-point weights" if named else "all are excluded"
        raise ArgumentError(f"{problem}: {reason}")

    named = by_name(tensors, wanted, exclude)
    for pattern in wanted:
        suitable(by_name(tensors, pattern, ()), f"{pattern!r} selects no tensor")
    return suitable(named, "no tensor is selected")


def by_name(tensors: Sequence[Tensor], include: Patterns, exclude: Patterns) -> list[Tensor]:
    chosen = set(choose_names([tensor.name for tensor in tensors], include, exclude, "tensor"))
    return [tensor for tensor in tensors if tensor.name in chosen]


def choose_names(
    names: Sequence[str], include: Patterns, exclude: Patterns, what: str
) -> list[str]:
    """The names that match `include` and not `exclude`. Every pattern must match some name."""

    def matching_any(patterns: list[str]) -> set[str]:
        matched = set()
        for pattern in patterns:
            if not (found := _matching(names, pattern)):
                advice = f"a pattern starts at the beginning of a name, such as {names[0]!r}"
                if _matching(names, f"*{pattern}*"):
                    advice += f", so try {f'*{pattern}*'!r}"
                raise ArgumentError(f"no {what} matches {pattern!r}; {advice}")
            matched.update(found)
        return matched

    wanted = matching_any(get_patterns(include, "include"))
    unwanted = matching_any(get_patterns(exclude, "exclude"))
    return [name for name in names if (not wanted or name in wanted) and name not in unwanted]


def first_and_count(names: Sequence[str]) -> str:
    """Such as "'a.weight' and 3 more tensors", for a message."""
    if len(names) == 1:
        return repr(names[0])
    return f"{names[0]!r} and {len(names) - 1} more {'tensor' if len(names) == 2 else 'tensors'}"


def _matching(names: Sequence[str], pattern: str) -> list[str]:
    """A pattern stands for a whole name, or for a module with everything in it.

    So "lm_head" matches "lm_head.weight". A name matches itself even if it has brackets in it.
    """
    ways = re.escape(pattern) + r"(\.|\Z)", translate(pattern), translate(f"{pattern}.*")
    return list(filter(re.compile("|".join(ways)).match, names))


def get_patterns(patterns: Patterns, name: str) -> list[str]:
    is_many = isinstance(patterns, Iterable) and not isinstance(patterns, str)
    listed = list(patterns) if is_many else [patterns]
    texts = [pattern for pattern in listed if isinstance(pattern, str)]
    if len(texts) < len(listed):
        raise ArgumentTypeError(f"{name} must be a pattern such as '*.mlp.*' or a list of them")
    return texts
