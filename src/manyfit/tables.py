"""Plain-text tables."""

from collections.abc import Sequence


def lines_of(columns: Sequence[Sequence[str]]) -> list[str]:
    """Each column is a heading and its cells, set flush right."""
    columns = [list(map(printable, column)) for column in columns]
    widths = [max(map(len, column)) for column in columns]
    return ["  ".join(map(str.rjust, row, widths)) for row in zip(*columns, strict=True)]


def printable(text: str) -> str:
    """With escapes for the characters that would break a line or steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
