"""The numerics, as branch-free functions on lanes: unpack, round, pack.

Python's `if` on a format or a mode runs while a kernel is traced, so it costs nothing per element.
"""

# Each kernel that stays cached keeps its machine code, so this bounds that memory.
CACHED_KERNELS = 128
