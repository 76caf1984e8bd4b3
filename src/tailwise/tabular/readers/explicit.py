"""The explicit formats of the PRISM and Storm model checkers, parsed into arrays.

A model is a list of transitions: state, choice, next state and probability. PRISM and Storm write it to a .tra file,
with labels, rewards and the states' variables in files beside it. Storm's .drn holds them all.
"""

import re
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.arrays import Floats, Ints
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError
from tailwise.tabular.model import check_outcomes
from tailwise.tabular.readers.files import read_text, suffix_of

# From "x=3 & !done & busy" to "3,0,1". Some versions of Storm print nothing at all for a flag that is set.
_TO_NAME = ((r"\s", ""), ("$", "&"), (r"![^&]*&", "0,"), (r"[^&,=]*=([^&]*)&", r"\1,"), (r"[^&,]*&", "1,"), (",$", ""))
_REWARD_FILE = r"(?P<tag>\d*|[._-].+?)\.(?P<kind>srew|trew|state\.rew|trans\.rew)(\.gz)?"


@dataclass
class Explicit:
    """A model as its files give it.

    Attributes:
        count: the number of states.
        choice: each transition's choice, counted within its state.
        action: each transition's position in `actions`, the choices' labels; "" stands for none.
        labels: the states that have each label.
        rewards: for each reward structure, what the (count,) states pay on leaving, and what the transitions pay.
        names: the values of each state's variables, where they are given.
    """

    count: int
    state: Ints
    choice: Ints
    next_state: Ints
    probability: Floats
    action: Ints
    actions: list[str]
    labels: dict[str, list[int]] = field(default_factory=dict)
    rewards: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)
    names: list[str] | None = None


def read_explicit(path: Path) -> Explicit:
    """A .tra file with the files beside it, or a .drn file."""
    if not read_text(path, 1000).strip():
        raise TailwiseError(f"{path} is empty.")
    try:
        return _read_drn(path) if suffix_of(path) == ".drn" else _read_tra(path)
    except TailwiseError:
        raise
    except (ValueError, LookupError, ZeroDivisionError) as error:
        raise TailwiseError(
            f"{path}, or a file beside it, is not a whole export of PRISM or Storm ({error}). Export it again in the "
            "plain format, with a number for every constant."
        ) from error


def _check_kind(path: Path, kind: str) -> None:
    if kind.upper() not in ("MDP", "DTMC"):
        raise TailwiseError(f"{path} holds a model of the type {kind}. Only an MDP or a DTMC can be read.")


def _lines(text: str) -> Any:
    """The lines that hold anything, without their padding."""
    require_memory(8 * len(text) + 100 * text.count("\n"), "Reading the model", "Use a smaller model.")
    lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([text], pa.large_string()), "\n").values)
    return lines.filter(pc.not_equal(lines, ""))


def _distinct(texts: Any) -> tuple[list[str], Ints]:
    coded = texts.dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy().astype(np.int64)


def _integers(texts: Any) -> Ints:
    values: Ints = texts.cast(pa.uint32()).to_numpy().astype(np.int64)
    return values


def _numbers(texts: Any) -> Floats:
    """Decimals, or the fractions of an exact export."""
    try:
        return np.asarray(texts.cast(pa.float64()))
    except pa.ArrowInvalid:
        written, codes = _distinct(texts)
        return np.array([float(Fraction(text)) for text in written])[codes]


def _fields(lines: Any, least: int) -> list[Any]:
    """The first `least` words of each line, and then the word after them or ""."""
    words = pc.ascii_split_whitespace(
        pc.binary_join_element_wise(lines, pa.scalar(" ", lines.type), pa.scalar("", lines.type))
    )
    return [pc.list_element(words, position) for position in range(least + 1)]


def _parts(path: Path) -> tuple[str, str]:
    """The comments at the top of a file, and the rest."""
    text = read_text(path).decode()
    comments = re.match(r"(\s*#.*)*\s*", text)
    assert comments
    return comments[0], text[comments.end() :]


def _read_tra(path: Path) -> Explicit:
    comments, text = _parts(path)
    first, _, body = text.partition("\n")
    sizes = first.split()
    # Storm begins with the type. PRISM begins with the numbers of states, of choices in an MDP, and of transitions.
    counted = sizes[0].isdecimal()
    declared = re.search(r"Transitions \((.+)\)", comments)
    kind = declared[1] if declared else {2: "DTMC", 3: "MDP", 4: "POMDP"}[len(sizes)] if counted else sizes[0]
    _check_kind(path, kind)
    width = 4 if kind.upper() == "MDP" else 3
    *indices, chances, labels = _fields(_lines(body), width)
    state, choice, next_state = _transitions(indices)
    if counted and int(sizes[-1]) != len(state):
        raise ValueError(f"it announces {sizes[-1]} transitions, and has {len(state)}")
    count = int(sizes[0]) if counted else int(max(state.max(), next_state.max())) + 1
    check_outcomes(count + len(state))
    actions, action = _distinct(labels)
    model = Explicit(count, state, choice, next_state, _numbers(chances), action, actions)

    stem = path.name[: path.name.lower().rindex(".tra")]
    beside = {file.name.removesuffix(".gz"): file for file in sorted(path.parent.iterdir(), reverse=True)}
    if file := beside.get(f"{stem}.lab"):
        model.labels = _read_labels(read_text(file).decode())
    if file := beside.get(f"{stem}.sta"):
        values = dict(re.findall(r"(?m)^(\d+):\((.*)\)", read_text(file).decode()))
        model.names = [values[str(each)].replace("true", "1").replace("false", "0") for each in range(count)]
    for name, file in sorted(beside.items()):
        # model2.srew is the second reward structure of model.tra, unless there is a model2.tra.
        found = re.fullmatch(re.escape(stem) + _REWARD_FILE, name)
        if found and not any(f"{stem}{prefix}.tra" in beside for prefix in accumulate(found["tag"])):
            _add_rewards(model, file, found["tag"].lstrip("._-"), found["kind"][0] == "s", width, counted)
    return model


def _transitions(indices: list[Any]) -> tuple[Ints, Ints, Ints]:
    state, *choice, next_state = map(_integers, indices)
    return state, choice[0] if choice else np.zeros_like(state), next_state


def _read_labels(text: str) -> dict[str, list[int]]:
    if storm := re.match(r"\s*#DECLARATION(.*?)#END", text, re.DOTALL):
        names, text = {name: name for name in storm[1].split()}, text[storm.end() :]
    else:
        names = dict(re.findall(r'(\d+)="([^"]*)"', text))
    labels: dict[str, list[int]] = {name: [] for name in names.values()}
    for state, own in re.findall(r"(?m)^[ \t]*(\d+)[: \t](.*)", text):
        for label in own.split():
            labels[names[label]].append(int(state))
    return labels


def _add_rewards(model: Explicit, path: Path, tag: str, of_states: bool, width: int, counted: bool) -> None:
    comments, text = _parts(path)
    named = re.search(r'Reward structure:? "(.*)"', comments)
    zeros = np.zeros(model.count), np.zeros(len(model.state))
    by_state, by_transition = model.rewards.setdefault(named[1] if named else tag, zeros)
    lines = _lines(text)
    if counted:
        sizes, lines = lines[0].as_py().split(), lines[1:]
        if (int(sizes[0]), int(sizes[-1])) != (model.count, len(lines)):
            raise ValueError(f"{path.name} is cut short, or is of another model")
    *indices, written, _ = _fields(lines, 2 if of_states else width)
    if of_states:
        by_state[_integers(indices[0])] = _numbers(written)
        return
    given = _transitions(indices)
    shape = (model.count, int(model.choice.max()) + 1, model.count)
    keys, wanted = (
        np.ravel_multi_index(each, shape) for each in ((model.state, model.choice, model.next_state), given)
    )
    if not np.isin(wanted, keys).all():
        raise ValueError(f"{path.name} has a reward for a transition that is not in the model")
    order, paid = np.argsort(wanted), np.isin(keys, wanted)
    by_transition[paid] = _numbers(written)[order[np.searchsorted(wanted[order], keys[paid])]]


def _read_drn(path: Path) -> Explicit:
    head, body = read_text(path).decode().split("@model", 1)
    header = dict(re.findall(r"(?m)^@(\w+):? *\n?(?!@)(.*)", head))
    _check_kind(path, header["type"].strip())
    lines = _lines(body)
    is_state, is_choice, is_comment, is_values = (
        pc.starts_with(lines, start).to_numpy(zero_copy_only=False) for start in ("state ", "action ", "//", "//[")
    )
    is_transition = ~(is_state | is_choice | is_comment)
    count = int(is_state.sum())
    check_outcomes(len(lines))
    numbered = pc.extract_regex(lines.filter(is_state), r"state (?P<number>\d+)(?P<rest>.*)")
    if count != int(header["nr_states"]) or (_integers(numbered.field("number")) != np.arange(count)).any():
        raise ValueError(f"it announces {header['nr_states']} states, and has {count}")
    if int(header.get("nr_choices", is_choice.sum())) != is_choice.sum():
        raise ValueError(f"it announces {header['nr_choices']} choices, and has {is_choice.sum()}")
    state_of_line, choice_of_line = np.cumsum(is_state) - 1, np.cumsum(is_choice) - 1
    state, choice = state_of_line[is_transition], choice_of_line[is_transition]
    halves = pc.split_pattern(lines.filter(is_transition), ":")
    targets, chances = (pc.ascii_trim_whitespace(pc.list_element(halves, position)) for position in (0, 1))

    # Few lines differ once a state's number is gone, so each different one is taken apart in Python.
    state_texts, state_kind = _distinct(numbered.field("rest"))
    choice_texts, choice_kind = _distinct(pc.utf8_slice_codeunits(lines.filter(is_choice), len("action ")))
    (state_words, state_pay), (choice_words, choice_pay) = map(_words_and_rewards, (state_texts, choice_texts))
    actions = ["" if words == ["__NOLABEL__"] else " ".join(words) for words in choice_words]
    within = choice - choice_of_line[is_state][state] - 1
    model = Explicit(count, state, within, _integers(targets), _numbers(chances), choice_kind[choice], actions)
    for label in dict.fromkeys(word for words in state_words for word in words):
        has_label = np.array([label in words for words in state_words])
        model.labels[label] = np.flatnonzero(has_label[state_kind]).tolist()
    # Each name is followed by a space, and a structure may have no name.
    listed = re.search(r"(?m)^@reward_models *\n(?!@)(.*)", head)
    names = listed[1].removesuffix(" ").split(" ") if listed and listed[1] else []
    written = max(map(len, state_pay + choice_pay))
    for position, name in enumerate(names[: max(written, len(" ".join(names).split()))]):
        by_state, by_choice = (
            np.array([row[position] if row else 0 for row in pay], float) for pay in (state_pay, choice_pay)
        )
        model.rewards[name] = by_state[state_kind], by_choice[choice_kind[choice]]
    if is_values.sum() == count:
        values = pc.utf8_slice_codeunits(lines.filter(is_values), 3, -1)
        for pattern, by in _TO_NAME:
            values = pc.replace_substring_regex(values, pattern, by)
        model.names = values.to_pylist()
    return model


def _words_and_rewards(texts: list[str]) -> tuple[list[list[str]], list[list[float]]]:
    """The labels of each text such as `[0, 2.5] init "at home"`, and its rewards."""
    words, rewards = [], []
    for text in texts:
        amounts = re.search(r"\[([^\]]*)\]", re.sub('"[^"]*"', "", text))
        rewards.append([float(Fraction(each)) for each in amounts[1].split(",")] if amounts else [])
        words.append([word.strip('"') for word in re.findall(r'"[^"]*"|\[[^\]]*\]|\S+', text) if word[0] != "["])
    return words, rewards
