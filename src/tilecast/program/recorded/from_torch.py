"""Recording a golden that is written in torch, from the operations that reach its dispatcher."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tilecast.array import Array
from tilecast.errors import ArgumentTypeError
from tilecast.program.recorded.kinds import as_array, has_fractions
from tilecast.program.recorded.recorder import Node, Place, Recorder
from tilecast.program.recorded.rules.moves import Window
from tilecast.program.recorded.torch_calls import (
    WHOLE_QUOTIENTS,
    Arguments,
    Facts,
    Tensor,
    TorchCall,
    copy_of_values,
    facts_of,
    format_for,
    tensors_in,
)
from tilecast.program.recorded.torch_parts import DECOMPOSITIONS, ON_PAIRS
from tilecast.program.recorded.traced import report


class TorchFront:
    """Says where tensors lie, and records what is done with them while `watching`."""

    def __init__(self, recorder: Recorder, *, follows_numpy: bool) -> None:
        self.recorder, self.follows_numpy = recorder, follows_numpy
        self._copies: dict[Any, Any] = {}
        self._known: dict[int, Any] = {}  # a weak reference keeps an address from being reused
        self._decomposing: list[Any] = []
        # The blocks that are neither inputs nor results of a recorded operation, such as globals.
        self._outsiders: dict[Any, Node] = {}
        self._overwritten: dict[Any, Tensor] = {}  # the first bytes of those that were written

    def place(self, tensor: Tensor) -> Place:
        if not tensor.is_cpu or tensor.layout is not torch.strided:
            raise ArgumentTypeError(
                f"a golden must use dense tensors on the CPU, not on {tensor.device}"
            )
        tensor = _as_real(tensor)
        storage, fmt = tensor.untyped_storage(), format_for(tensor.dtype)
        if storage._cdata not in self._known:
            self._known[storage._cdata] = StorageWeakRef(storage)
        size = storage.nbytes() // tensor.element_size()

        def memory() -> Any:
            with self.paused():
                raw = _bytes_of(storage).numpy()
            codes = raw[: size * tensor.element_size()].view(fmt.code_dtype)
            return codes.view(bool) if tensor.dtype == torch.bool else Array(codes, fmt)

        window = Window.of(tensor.shape, tensor.stride(), tensor.storage_offset())
        return Place(storage._cdata, fmt, size, window, memory)

    def copy_of_input(self, tensor: Tensor) -> Tensor:
        """A tensor for the golden to work on. Inputs that share memory still do."""
        block = self.place(tensor).block
        if block not in self._copies:
            self._copies[block] = tensor.untyped_storage().clone()
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        copy = torch.empty(0, dtype=tensor.dtype).set_(self._copies[block], *layout)
        self.recorder.adopt(self.place(copy), is_shared=True)
        return copy.requires_grad_(tensor.requires_grad)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with _Exits(self), _Operations(self):
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            yield

    def node(self, x: Any) -> Any:
        """The node of a tensor. A Python number stays as it is."""
        return self.recorder.read(self._meet(x)) if isinstance(x, torch.Tensor) else x

    def finish(self) -> None:
        """An outsider that has not outlived the golden was computed unseen, as in a thread."""
        for block, node in self._outsiders.items():
            if self._known[block].expired() and has_fractions(as_array(node.step["values"])):
                self.recorder.distrust(node)

    def restore(self) -> None:
        """Undoes the golden's writes to the caller's tensors, such as a module's buffers."""
        for block, before in self._overwritten.items():
            storage = torch.UntypedStorage._new_with_weak_ptr(self._known[block].cdata)
            if storage is not None:
                _bytes_of(storage).numpy()[: len(before)] = before.numpy()

    def _meet(self, tensor: Tensor) -> Place:
        place = self.place(tensor)
        if not self.recorder.knows(place):
            self._outsiders[place.block] = self.recorder.adopt(place).content
        return place

    def _before_write(self, tensor: Tensor) -> None:
        place = self._meet(tensor)
        if place.block in self._outsiders and place.block not in self._overwritten:
            self._overwritten[place.block] = _bytes_of(tensor.untyped_storage()).clone()
        self.recorder.before_write(place)

    def dispatch(self, mode: Any, func: Any, args: Any, kwargs: Any) -> Any:
        facts = facts_of(func)
        if facts.is_composite:  # such an operation arrives whole only in inference mode
            with mode:
                return func.decompose(*args, **kwargs)
        name = facts.name
        if name.endswith("batch_norm_legit") and facts.written:  # it updates its statistics
            with mode:
                return _torchs_parts(func)(*args, **kwargs)
        if name == "lift_fresh":  # a tensor that was made from Python's numbers
            self.recorder.adopt(self.place(args[0]))
        if facts.is_view:
            return func(*args, **kwargs)
        if name in ("polar", "complex") or any(x.is_complex() for x in tensors_in(args)):
            if name not in ON_PAIRS or facts.written:
                raise NotImplementedError(f"{name} has no rule for complex numbers")
            with mode:
                return torch.view_as_complex(ON_PAIRS[name](*args, **kwargs))
        if not self._decomposing:
            self.recorder.enter(name)
        given = facts.defaults | dict(zip(facts.defaults, args, strict=False)) | kwargs
        for tensor in tensors_in([given[key] for key in facts.written]):
            self._before_write(tensor)
        for key in facts.outs:
            del given[key]
        # An operation that writes in place may have to run again, in parts, on the old values.
        before = (args[0].clone(), *args[1:]) if facts.may_need_old_values else args
        result = func(*args, **kwargs)
        if not (results := tensors_in(result)):
            self._leaves(facts, given)
            return result
        call = TorchCall(self, func, name, given, results)
        plain = {key: x for key, x in kwargs.items() if key not in facts.outs}
        nodes = (
            call.by_rule()
            or call.exactly()
            or self._decomposed(mode, call, bool(facts.written), before, plain)
            or call.pointwise()
            or call.unknown()
        )
        for tensor, node in zip(results, nodes, strict=True):
            place = self.place(tensor)
            self.recorder.write(place, node.to(place.format))
        return result

    def _leaves(self, facts: Facts, given: Arguments) -> None:
        """Records an operation that gives Python a number, such as `item` or `equal`."""
        if facts.written:
            raise NotImplementedError(f"{facts.name} has no rule")
        if not facts.name.startswith("_assert"):
            for tensor in tensors_in(list(given.values())):
                self.recorder.escape(self.node(tensor), copy_of_values(tensor))

    def _decomposed(self, mode: Any, call: TorchCall, writes: bool, args: Any, kwargs: Any) -> Any:
        """Records the parts into which torch can take the operation apart."""
        parts = DECOMPOSITIONS.get(call.name) or _torchs_parts(call.func)
        if writes:
            parts = getattr(torch.ops.aten, call.name, None)
        if parts is None or call.name in WHOLE_QUOTIENTS or call.func in self._decomposing:
            return None
        if writes and "self" in call.given and args[0] is not call.given["self"]:
            self.recorder.write(self.place(args[0]), self.node(call.given["self"]))
        self._decomposing.append(call.func)
        try:
            with mode:
                results = parts(*args, **kwargs)
        finally:
            self._decomposing.pop()
        nodes = [self.node(x) for x in tensors_in(results)]
        return nodes if len(nodes) == len(call.results) else None


class _Operations(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, front: TorchFront) -> None:
        super().__init__()
        self._front = front

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._front.dispatch(self, func, args, kwargs or {})


class _Exits(TorchFunctionMode):  # type: ignore[misc]
    """Notices the ways out of torch that do not pass its dispatcher."""

    def __init__(self, front: TorchFront) -> None:
        super().__init__()
        self._front = front

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__repr__", "__format__"):  # printing a tensor changes no result
            with _disable_current_modes():
                return func(*args, **(kwargs or {}))
        if name == "numpy" and self._front.follows_numpy:
            return report(".numpy", func, *args, **(kwargs or {}))
        if name in ("tolist", "numpy", "__array__", "__dlpack__"):
            front, tensor = self._front, args[0]
            front.recorder.enter(name.strip("_"))
            with _disable_current_modes():
                front.recorder.escape(
                    front.node(tensor), copy_of_values(tensor) if name == "tolist" else None
                )
        elif name in ("tensor", "as_tensor") and isinstance(args and args[0], list | tuple):
            self._front.recorder.enter(name)
            with _disable_current_modes():  # torch reads each of these as a Python number
                for tensor in tensors_in(args[0]):
                    self._front.recorder.escape(self._front.node(tensor), copy_of_values(tensor))
        return func(*args, **(kwargs or {}))


def _torchs_parts(func: Any) -> Any:
    from torch._decomp import decomposition_table

    return decomposition_table.get(func)


def _bytes_of(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(storage)


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor
