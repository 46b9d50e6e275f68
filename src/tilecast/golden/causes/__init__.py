"""The known causes of a mismatch. Each is an edit of a step, and `catalog.py` lists them all."""
