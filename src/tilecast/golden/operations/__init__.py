"""What is known about each operation: its hard inputs, and how kernels get it wrong."""
