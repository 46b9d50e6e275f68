"""Kernels that follow Ascend's devices and operators."""
