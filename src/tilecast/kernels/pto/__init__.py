"""Kernels that only the PTO specification has."""
