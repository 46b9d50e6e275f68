"""The `tilecast` command: it parses, calls the library and prints."""
