"""Matrix products: their inputs, their faults, and the fit of an unknown unit."""
