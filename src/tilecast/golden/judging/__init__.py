"""Comparing dumps with their goldens: the rules, the judge that applies them, and its reports."""
