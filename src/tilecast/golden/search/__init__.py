"""The search for the causes that turn a program's result into a dump."""
