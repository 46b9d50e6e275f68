"""One kernel on one set of inputs: its goldens, its legal dumps and its faulty ones."""

import ast
import inspect
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.kernels import numpy_goldens
from bench.kernels.catalog import Draw, Kernel
from bench.kernels.device import EVERYWHERE, Device, Fault


@dataclass(frozen=True)
class Golden:
    library: str
    function: Callable
    inputs: tuple

    def run(self) -> tuple:
        """The plain results. A golden that returns nothing writes its last argument."""
        *others, last = self.inputs
        last = last.copy() if self.library == "NumPy" else last.clone()
        result = self.function(*others, last)
        return (last,) if result is None else result if isinstance(result, tuple) else (result,)

    def lines_of(self, fault: Fault) -> set[int]:
        """The lines that set the fault's variable, or that read its argument. There may be none."""
        source, first_line = inspect.getsourcelines(self.function)
        tree = ast.parse("".join(source))
        arguments = inspect.signature(self.function).parameters
        return {
            first_line + node.lineno - 1
            for node in ast.walk(tree)
            if isinstance(node, ast.Name)
            and (fault.at == EVERYWHERE or node.id in (fault.at, *fault.also))
            and (isinstance(node.ctx, ast.Store) or node.id in arguments)
        }


@dataclass(frozen=True)
class Dump:
    outputs: tuple[np.ndarray, ...]
    fault: Fault | None = None

    @property
    def argument(self):
        """What `judge` takes."""
        return self.outputs if len(self.outputs) > 1 else self.outputs[0]

    @property
    def bits(self) -> bytes:
        return b"".join(output.tobytes() for output in self.outputs)


@dataclass(frozen=True)
class Case:
    kernel: Kernel
    distribution: str
    seed: int

    @property
    def _seed(self) -> list[int]:
        return [self.seed, zlib.crc32(f"{self.kernel.name} {self.distribution}".encode())]

    @cached_property
    def inputs(self) -> tuple[np.ndarray, ...]:
        return self.kernel.draw_inputs(Draw(self.distribution, self._seed))

    def golden(self, library: str) -> Golden | None:
        """Its golden in "torch" or in "NumPy". Only some kernels have the second."""
        if library == "NumPy":
            function = getattr(numpy_goldens, self.kernel.name, None)
            return function and Golden(library, function, self.inputs)
        from bench.kernels import torch_goldens

        function = getattr(torch_goldens, self.kernel.name)
        return Golden(library, function, tuple(map(as_tensor, self.inputs)))

    def device(self, number: int, fault: Fault | None = None) -> Device:
        return Device([*self._seed, number], fault)

    def legal_dumps(self, devices: int) -> Iterator[Dump]:
        """The dumps of so many devices without a fault. Equal dumps are given once."""
        seen = set()
        for number in range(devices):
            dump = Dump(self.kernel.run(self.device(number), self.inputs))
            if dump.bits not in seen:
                seen.add(dump.bits)
                yield dump

    def faulty_dumps(self) -> Iterator[Dump]:
        """A dump for each fault, unless the fault changes no bit on these inputs."""
        for number, fault in enumerate(self.kernel.faults):
            device = self.device(number, fault)
            dump = Dump(self.kernel.run(device, self.inputs), fault)
            assert device.fault_was_reached, f"{self.kernel.name} has no site for {fault}"
            if dump.bits != Dump(self.kernel.run(self.device(number), self.inputs)).bits:
                yield dump


def as_tensor(array: np.ndarray):
    import torch

    codes = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return codes.view(getattr(torch, array.dtype.name))
