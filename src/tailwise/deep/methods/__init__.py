"""One thin file per method, over the shared parts of `tailwise.deep`. A method is imported only when it is used."""

import pkgutil
from typing import Any

from tailwise.errors import TailwiseError

METHODS = {
    "srcpo": "srcpo:Srcpo",
    "wcsac": "wcsac:Wcsac",
    "cvar-cpo": "cvar_cpo:CvarCpo",
    "cppo": "cppo:Cppo",
    "sdac": "sdac:Sdac",
    "sdpo": "sdpo:Sdpo",
}
_ADDED: dict[str, type[Any]] = {}


def method_name(typed: str) -> str:
    if (name := str(typed).strip().lower().replace("_", "-")) not in (known := [*METHODS, *_ADDED]):
        raise TailwiseError(f"There is no method {typed!r}. Choose from: {', '.join(known)}.")
    return name


def method_address(name: str) -> str:
    """Where a built-in method is defined, as `module:attribute`."""
    return f"{__package__}.{METHODS[method_name(name)]}"


def load_method(name: str) -> type[Any]:
    """A subclass of `Method`."""
    return _ADDED.get(method_name(name)) or pkgutil.resolve_name(method_address(name))


def add_method(name: str, method: type[Any]) -> None:
    """Make a method of your own available to `settings_for` and `train` in this process."""
    if name in METHODS or name != name.strip().lower().replace("_", "-"):
        raise TailwiseError(f"A method needs a new name, in lower case and with no underscore, not {name!r}.")
    _ADDED[name] = method
