"""The kernels of matrix products, one module for each kind of accumulation."""
