"""A user's golden, recorded as steps and replayed with a model of what a kernel's errors may be."""
