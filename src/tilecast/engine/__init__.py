"""Runs branch-free integer kernels over arrays, with NumPy or LLVM. It knows no format."""

from tilecast.engine.dispatch import run
from tilecast.engine.kernel import Counter, Halves, Kernel, Operand, Port, Signal
from tilecast.engine.lanes import Lanes, Mask, fast_path, where

__all__ = [
    "Counter",
    "Halves",
    "Kernel",
    "Lanes",
    "Mask",
    "Operand",
    "Port",
    "Signal",
    "fast_path",
    "run",
    "where",
]
