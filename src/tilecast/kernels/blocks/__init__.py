"""Block quantization and its inverse. Each family's module holds its steps for one lane."""
