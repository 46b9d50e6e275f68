"""A block quantization as two jobs, of its scales and of its elements, each with its faults."""
