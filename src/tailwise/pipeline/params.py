"""Reading `params.yaml`, with what `--configfile` and `--config` lay over it.

Snakemake's own reader is not used: it takes `007` for 7 and `no` for false, and lets a repeated key pass.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import ScalarNode

from tailwise.errors import TailwiseError
from tailwise.pipeline.section import Quoted, fold

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000


class _TextConstructor(SafeConstructor):
    """Leaves numbers, flags and dates as they were typed."""

    def construct_text(self, node: ScalarNode) -> str:
        text = self.construct_scalar(node)
        return Quoted(text) if node.style in ("'", '"') else str(text)


for _kind in ("str", "int", "float", "bool", "timestamp", "value"):
    _TextConstructor.add_constructor(f"tag:yaml.org,2002:{_kind}", _TextConstructor.construct_text)


def read_params(path: Path) -> dict[str, Any]:
    """The file's sections. Every value is text, a list, a mapping or None."""
    if not path.is_file():
        raise TailwiseError(f"There is no {path} in {Path.cwd()}.")
    if path.stat().st_size > MAX_BYTES:
        raise TailwiseError(f"{path} is over {MAX_BYTES:,} bytes. Keep tables in files of their own.")
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _TextConstructor
    try:
        sections = reader.load(path.read_bytes().replace("\N{NO-BREAK SPACE}".encode(), b" "))
    except MarkedYAMLError as error:
        cause = str(error.problem).partition(" with value")[0]
        advice = " Indent with spaces, not tabs." if "'\\t'" in cause else ""
        raise TailwiseError(f"{path}, line {error.problem_mark.line + 1}: {cause}.{advice}") from error
    except (YAMLError, RecursionError) as error:
        raise TailwiseError(f"{path} is not YAML saved as UTF-8: {str(error).splitlines()[0]}") from error
    if not isinstance(sections, dict):
        raise TailwiseError(f"{path} must hold sections, each written as `name:` with its keys indented below.")
    _check_values(sections, path)
    return sections


def _check_values(sections: dict[str, Any], path: Path) -> None:
    """Aliases let a small file expand without end, and tags such as `!!binary` make values that JSON cannot hold."""
    values: list[Any] = [sections]
    for value in values:
        if isinstance(value, dict):
            values += [*value, *value.values()]
        elif isinstance(value, list):
            values += value
        elif not isinstance(value, str | None):
            raise TailwiseError(f"{path} holds {value!r:.80}. Write plain text, numbers, lists and keys, with no `!!`.")
        if len(values) > MAX_VALUES:
            raise TailwiseError(f"{path} holds over {MAX_VALUES:,} values once its aliases are expanded.")


def overlay(base: Any, changes: Any) -> Any:
    """`base` with `changes` laid over it: mappings merge key by key, and anything else is replaced."""
    if not isinstance(changes, Mapping):
        # --config leaves a nested null as text.
        return None if changes in ("null", "~", "") and not isinstance(changes, Quoted) else changes
    merged = dict(base) if isinstance(base, Mapping) else {}
    spelling = {fold(key): key for key in merged}
    for given, value in changes.items():
        key = given if given in merged else spelling.get(fold(given), given)
        merged[key] = overlay(merged.get(key), value)
    return merged


def validate(name: str, given: Any, model: Any, origin: str) -> Any:
    """The section `name` as an instance of `model`, or one message about its first fault."""
    try:
        return TypeAdapter(model).validate_python(given)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join([name, *(part for part in fault["loc"] if isinstance(part, str))])
        raise TailwiseError(f"{origin}, {place}: {_cause(fault)}") from error


def _cause(fault: Mapping[str, Any]) -> str:
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    if fault["type"] == "missing":
        return "this key is needed."
    if fault["type"] in ("model_type", "dict_type"):
        return f"write `key: value` lines indented below it, not {fault['input']!r:.80}."
    return f"{fault['msg'].replace('Input should', 'must')} (given: {fault['input']!r:.80})."
