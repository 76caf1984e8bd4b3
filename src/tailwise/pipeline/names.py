"""Users' names as file names."""

import hashlib
import re


def slug(name: str) -> str:
    """A short file name of letters, digits, - and _. Different names get different ones."""
    safe = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:40]
    return name if name and safe == name else f"{safe or 'x'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
