"""Helpers that know nothing of numerics: argument checks, safe output, optional imports."""
