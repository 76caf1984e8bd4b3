"""The base class and field types of the sections of `params.yaml`.

Values arrive as the text that was typed, so that a state called `007` or `no` keeps its name. Each field's type
decides what the text means.
"""

import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tailwise.checks import check_tau
from tailwise.tabular.names import suggest

Item = TypeVar("Item")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Quoted(str):
    """Text that was typed in quotes."""

    def __repr__(self) -> str:
        return json.dumps(self, ensure_ascii=False)


def fold(key: object) -> str:
    """A key without the differences that people do not notice: `Per-Step` is `per_step`."""
    return re.sub(r"[\s-]+", "_", str(key).strip().casefold())


def known_keys(given: Mapping[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """`given` under the spelling in `known`. A key with no value counts as left out."""
    spelling = {fold(key): key for key in known}
    found: dict[str, Any] = {}
    for key, value in given.items():
        if fold(key) not in spelling:
            raise ValueError(f"unknown key {key!r}. {suggest(fold(key), list(spelling))}")
        if spelling[fold(key)] in found:
            raise ValueError(f"the key {key!r} is given twice.")
        found[spelling[fold(key)]] = value
    return {key: value for key, value in found.items() if value is not None}


class Section(BaseModel):
    """A group of parameters. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, given: Any) -> Any:
        return known_keys(given, cls.model_fields) if isinstance(given, Mapping) else given

    def files(self) -> list[Path]:
        """Files that these parameters name in text fields. Their contents count as part of the parameters."""
        return []

    def modules(self) -> list[str]:
        """Modules that these parameters name. Their code counts as part of the parameters."""
        return []


def _whole_number(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", value):
        return value.replace(",", "")
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d{1,2}", value):
        return Decimal(value)
    return value


def typed(value: Any, *, unless_quoted: bool = False) -> Any:
    """Numbers and flags where there are no field types to go by. "no" left as text would be true."""
    if isinstance(value, Mapping):
        return {key: typed(item, unless_quoted=unless_quoted) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item, unless_quoted=unless_quoted) for item in value]
    if unless_quoted and isinstance(value, Quoted):
        return value
    if not isinstance(value, str) or value.casefold() in _FLAGS:
        return _FLAGS.get(str(value).casefold(), value)
    for number in (int, float):
        try:
            # Leading zeros mark a name, or a row of a map.
            return value if re.match(r"0\d", value) or not re.search(r"\d", value) else number(value)
        except ValueError:
            continue
    return value


def existing_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {str(path)!r}. Paths start from the folder of the Snakefile.")
    return path


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _ascending(values: list[Any]) -> list[Any]:
    return sorted(set(values))


def _distinct_names(named: dict[str, Any]) -> dict[str, Any]:
    if len({name.casefold() for name in named}) < len(named):
        raise ValueError("two names differ only in letter case, which some file systems cannot tell apart.")
    return named


Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole_number)]  # also 3e4, 30_000 and 30,000
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Tau = Annotated[float, AfterValidator(check_tau)]
File = Annotated[Path, AfterValidator(existing_file)]
EnvArgs = Annotated[dict[str, Any], BeforeValidator(partial(typed, unless_quoted=True))]
Several = Annotated[list[Item], BeforeValidator(_as_list)]  # a list, or one value without brackets
Sweep = Annotated[list[Item], Field(min_length=1), BeforeValidator(_as_list), AfterValidator(_ascending)]
Named = Annotated[dict[str, Item], AfterValidator(_distinct_names)]  # entries under names that the user chooses
