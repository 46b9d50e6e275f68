"""Text and CSV files of numbers or codes."""
