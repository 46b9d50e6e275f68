"""Showing users' text as text."""


def printable(text: str) -> str:
    """Escapes control characters, so that neither a terminal nor a viewer acts on them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
