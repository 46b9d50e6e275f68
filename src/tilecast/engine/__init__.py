"""Runs branch-free integer kernels over arrays, with NumPy or LLVM. It knows no format."""

from tilecast.engine.dispatch import run
from tilecast.engine.kernel import (
    Counter,
    FloatRoute,
    Halves,
    Kernel,
    Operand,
    Port,
    Run,
    Signal,
    Steps,
)
from tilecast.engine.lanes import Lanes, Mask, Series, fast_path, fold, where

__all__ = [
    "Counter",
    "FloatRoute",
    "Halves",
    "Kernel",
    "Lanes",
    "Mask",
    "Operand",
    "Port",
    "Run",
    "Series",
    "Signal",
    "Steps",
    "fast_path",
    "fold",
    "run",
    "where",
]
