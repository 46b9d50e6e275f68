"""Requests with their names resolved and their defaults filled in, for kernels and exact rules."""
