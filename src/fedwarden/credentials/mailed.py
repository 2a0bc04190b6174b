"""Certificates and requests in text that a mail program has wrapped, quoted or re-encoded."""

import base64
import re

_NOT_CONTENT = re.compile(rb"[\s>|\x00\x80-\xff]")


def blocks(text: bytes, label: str) -> list[bytes]:
    """The DER of each distinct PEM block. Their own signatures show any damage that is left."""
    bare = _NOT_CONTENT.sub(b"", text).replace(b"\\n", b"")
    mark = label.replace(" ", "").encode()
    found = re.findall(rb"BEGIN%b-----([A-Za-z0-9+/=]+)-----END" % mark, bare)
    return [base64.b64decode(block) for block in dict.fromkeys(found)]
