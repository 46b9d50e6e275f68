"""The kinds of file: each holds a sequence of words, and may say what they are."""
