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

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from tailwise.checks import MAX_HORIZON, check_tau
from tailwise.risk import Limit, parse_measure, parse_spectrum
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
        """A key for several values may be in the singular, as the command line's option is."""
        if not isinstance(given, Mapping):
            return given
        singular = {
            name[:-1]: name for name in cls.model_fields if name[-1] == "s" and name[:-1] not in cls.model_fields
        }
        found = known_keys(given, [*cls.model_fields, *(name for name in singular if name in map(fold, given))])
        if twice := [name for name in found if singular.get(name) in found]:
            raise ValueError(f"the key {singular[twice[0]]!r} is given twice.")
        return {singular.get(name, name): value for name, value in found.items()}

    def pick(self, *kinds: type["Section"]) -> dict[str, Any]:
        """The values of the keys that this section shares with `kinds`."""
        return {name: getattr(self, name) for kind in kinds for name in kind.model_fields}

    def files(self) -> list[Path]:
        """Files that these parameters name in text fields. Their contents count as part of the parameters."""
        return []

    def modules(self) -> list[str]:
        """Modules that these parameters name. Their code counts as part of the parameters."""
        return []

    def trial(self) -> tuple[str, str] | None:
        """A module to run, and its input. What it prints of a user's code counts as part of the parameters."""
        return None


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


def _limits(given: Any) -> list[Limit]:
    """Limits as a list, or by the name of their cost: `{cost: [cvar:0.75, 3]}`."""
    if isinstance(given, Mapping) and "bound" not in map(fold, given):
        return [Limit(signal, *_limit_parts(rest, 2)) for signal, rest in given.items() if rest is not None]
    items = _as_list(given)
    if len(items) in (3, 4) and isinstance(typed(items[-1]), int | float):  # one limit, with no outer brackets
        items = [items]
    return [item if isinstance(item, Limit) else Limit(*_limit_parts(item, 3)) for item in items]


def _limit_parts(given: Any, count: int) -> list[Any]:
    """`count` parts, or one more for a rate, from a line, a list or a mapping. A column's name may hold spaces."""
    if isinstance(given, Mapping):
        named = known_keys(given, ("signal", "cost", "measure", "spectrum", "bound", "rate"))
        given = [named[key] for key in ("signal", "cost", "measure", "spectrum", "bound", "rate") if key in named]
    elif isinstance(given, str):
        has_rate = re.search(r"\s[-+.\d]\S*\s+\S+$", given.strip())
        given = given.rsplit(maxsplit=count - (not has_rate))
    if not isinstance(given, list) or len(given) not in (count, count + 1):
        raise ValueError("write a limit as COLUMN MEASURE BOUND, such as `cost cvar:0.75 3`.")
    return given


Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole_number)]  # also 3e4, 30_000 and 30,000
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Horizon = Annotated[Count, Field(le=MAX_HORIZON)]
Discount = Annotated[float, Field(gt=0, le=1)]
Tau = Annotated[float, AfterValidator(check_tau)]
File = Annotated[Path, AfterValidator(existing_file)]
EnvArgs = Annotated[dict[str, Any], BeforeValidator(partial(typed, unless_quoted=True))]
Several = Annotated[list[Item], BeforeValidator(_as_list)]  # a list, or one value without brackets
Sweep = Annotated[list[Item], Field(min_length=1), BeforeValidator(_as_list), AfterValidator(_ascending)]
Listed = Annotated[Several[Item], Field(min_length=1), AfterValidator(lambda items: list(dict.fromkeys(items)))]
Word = Annotated[str, BeforeValidator(lambda word: str(word).strip().casefold())]
MeasureText = Annotated[str, AfterValidator(lambda text: parse_measure(text).spec)]
SpectrumText = Annotated[str, AfterValidator(lambda text: parse_spectrum(text).spec)]
Limits = Annotated[list[Limit], PlainValidator(_limits)]
Named = Annotated[dict[str, Item], AfterValidator(_distinct_names)]  # entries under names that the user chooses
