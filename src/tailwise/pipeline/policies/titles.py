"""The methods' names in figures and tables."""

_TITLES = {"wcsac": "WCSAC-D", "cvar-cpo": "CVaR-CPO"}


def method_title(method: str) -> str:
    return _TITLES.get(method, method.upper())
