"""Exhaustive checks of the compiled path against the exact model."""
