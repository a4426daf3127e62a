"""Users' text inside headers, where it must stay text."""

import re


def xml_safe(text: str) -> str:
    """Without the control characters that XML cannot hold, even escaped."""
    return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]", " ", text)


def printable_ascii(text: str) -> str:
    """With line breaks and other letters as Python's escapes."""
    return "".join(letter if " " <= letter <= "~" else ascii(letter)[1:-1] for letter in text)
