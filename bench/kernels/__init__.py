"""How well `tc.golden.expect` tells faulty kernels from legal ones, and what that costs."""
