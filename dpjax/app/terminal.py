"""Showing users' text on a terminal."""


def printable(text: str) -> str:
    """`text` with control characters, which a terminal would obey, spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
