"""Lines for the terminal."""

import sys


def printable(text: object) -> str:
    """File names may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def complain(kind: str, message: object) -> None:
    print(f"gpukm: {kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr)
