"""Output that no encoding can stop."""

import io
import sys


def tolerate_encoding() -> None:
    """Redirected on Windows, output is in a code page that has no Δ."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
