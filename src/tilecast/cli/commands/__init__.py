"""One module per command, holding its function `command` and its help `EXAMPLES`."""
