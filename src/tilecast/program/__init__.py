"""A computation as a list of steps, which `generate` runs and `explain` edits."""
