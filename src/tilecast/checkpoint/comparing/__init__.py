"""Two checkpoints side by side: whether they hold the same values, and how one was made."""
