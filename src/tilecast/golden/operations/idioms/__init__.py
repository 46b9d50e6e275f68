"""What kernels write in place of an instruction, to round, to clamp and to pack.

Where a public kernel or bug report has one, it is named beside it.
"""
