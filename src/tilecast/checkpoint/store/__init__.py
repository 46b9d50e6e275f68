"""A checkpoint on disk: its files, their tensors, and what ties those together."""
