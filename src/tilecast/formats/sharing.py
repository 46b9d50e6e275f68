"""Tells torch when memory that it shares is written.

A backward pass that needs the old values then fails, as after torch's own in-place operations.
"""

import sys
import weakref
from typing import Any, NamedTuple

import numpy as np

from tilecast.formats.base import Codes


class _Loan(NamedTuple):
    memory: weakref.ref[Codes]  # lives as long as any tensor uses it
    owner: weakref.ref[Codes]  # the native entry announces writes to weakly referenced memory
    version: Any  # an empty tensor that shares the version counter, and keeps no memory alive


_LOANS: dict[int, _Loan] = {}


def is_tensor(values: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(values, torch.Tensor)


def lend(memory: Codes, tensor: Any) -> None:
    """Remembers that `tensor` was made from `memory`, a view that nothing else refers to."""
    if tensor.is_inference():  # an inference tensor has no version
        return
    owner, key, forget = memory, id(memory), _LOANS.pop
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    version = tensor.detach()
    version.data = tensor.new_empty(0)
    _LOANS[key] = _Loan(weakref.ref(memory, lambda _: forget(key)), weakref.ref(owner), version)


def announce_write(codes: Codes) -> None:
    """Raises the version of the tensor that owns this memory, and of those that borrowed it."""
    owner: Any = codes.base
    while owner is not None and not is_tensor(owner):
        owner = getattr(owner, "base", None)
    tensors = [] if owner is None or owner.is_inference() else [owner]
    for loan in _LOANS.copy().values():
        if (memory := loan.memory()) is not None and np.may_share_memory(memory, codes):
            tensors.append(loan.version)
    for tensor in tensors:
        sys.modules["torch"].autograd.graph.increment_version(tensor)
