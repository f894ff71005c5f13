"""When two texts that differ in their characters may still be one name."""

import unicodedata


def composed(text: str) -> str:
    """An accent may be typed as part of its letter, or as a mark of its own after it. Both mean the same."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    """One form for texts that differ only in letter case, or in how their accents are typed."""
    return composed(composed(text).casefold())


def as_seen(text: str) -> str:
    """Like `folded`, but blind also to spacing, the width of letters, and invisible characters."""
    if not (text.isascii() and text.isprintable()):
        text = folded("".join(c for c in unicodedata.normalize("NFKC", text) if c.isprintable() or c.isspace()))
    return " ".join(text.lower().split())
