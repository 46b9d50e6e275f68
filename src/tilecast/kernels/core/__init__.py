"""The building blocks of every kernel: unpacking, arithmetic, rounding and packing."""
