"""What the titles of a table's columns mean."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tailwise.errors import TailwiseError

# Without case or spacing. Where a table has two titles for one column, the earlier one here is read.
_SPELLINGS = {
    "episode": "episode episodeid episodes episodeindex episodenumber trajectory trajectoryid",
    "step": "step timestep stepindex steps",
    "state": "state idstatefrom stateid statefrom fromstate currentstate states observation observations obs from",
    "action": "action idaction actionid actions",
    "next_state": "nextstate idstateto nextstateid stateto tostate statenext newstate nextstates nextobservation "
    "nextobservations nextobs to",
    "probability": "probability probabilities transitionprobability prob",
    "reward": "reward rewards",
    "terminal": "terminal terminated isterminal terminals terminations done dones",
    "truncated": "truncated truncations timeout timeouts",
}
_MEANINGS = {
    spelling: (column, rank)
    for column, spellings in _SPELLINGS.items()
    for rank, spelling in enumerate(spellings.split())
}
NAME_COLUMNS = ("episode", "state", "action", "next_state")
# Titles that may or may not mark the end of an episode.
_LIKE_TERMINAL = re.compile(r"(is)?(termin.*|ends?|ended|final|absorbing|finished)")
_UNIT = re.compile(r"[(\[][^()\[\]]*[)\]]\s*$")


def _words(title: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", title).casefold())


def _meaning(title: str) -> tuple[str, int]:
    words = _words(re.sub(r"(?<=^[Ss]tate)['′’]$", " next", title))
    if exact := _MEANINGS.get("".join(words)):
        return exact
    # "Reward (€)" is the reward, but "State (after)" need not be the state.
    bare = _MEANINGS.get("".join(_words(_UNIT.sub("", title))))
    return bare if bare and bare[0] != "state" else ("_".join(words), 0)


def column_name(title: str) -> str:
    """The name that a title stands for: "Next State" -> "next_state", "Cost Damage" -> "cost_damage"."""
    return _meaning(title)[0]


def is_cost(name: str) -> bool:
    return name.startswith("cost")


def count_known(titles: Iterable[str]) -> int:
    """How many kinds of column these cells name. A table's header is its row with the most."""
    names = set(map(column_name, titles))
    return len(names & _SPELLINGS.keys()) + any(map(is_cost, names))


def find_column(source: str, titles: Sequence[str], name: str) -> int | None:
    """The position of the column `name`, if there is one."""
    meanings = enumerate(map(_meaning, titles))
    found = sorted((rank, position) for position, (column, rank) in meanings if column == name)
    if len(found) > 1 and found[0][0] == found[1][0]:
        raise TailwiseError(
            f"{source}: columns {found[0][1] + 1} and {found[1][1] + 1} are both {name!r}. Remove or rename one."
        )
    return found[0][1] if found else None


def lookalike(titles: Iterable[str], name: str) -> str | None:
    """A title of no known meaning that was perhaps meant for the column `name`."""
    for title in titles:
        letters = "".join(_words(title))
        if letters and not count_known([title]):
            close = difflib.SequenceMatcher(None, letters, name.replace("_", "")).ratio() >= 0.75
            if close or (name == "terminal" and _LIKE_TERMINAL.fullmatch(letters)):
                return title
    return None
