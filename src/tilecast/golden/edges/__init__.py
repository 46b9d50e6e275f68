"""Inputs that find bugs, the most telling first."""
