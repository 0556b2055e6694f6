"""Sizes in bytes, as users type them."""

import re

from .errors import InputError


def parse_size(text: str | int) -> int:
    """Bytes, from text such as `2GiB` or `500 MB`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(text).strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a size such as 2GiB")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
