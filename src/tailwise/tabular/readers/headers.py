"""What the titles of a table's columns mean."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

# Without case or spacing. Where a table has two titles for one column, the earlier one here is read.
_SPELLINGS = {
    "episode": "episode episodeid episodes episodeindex episodeidx episodenumber episodeno trajectory trajectoryid "
    "epsid trajid traj ep",
    "env": "env envid envindex envidx",
    "step": "step timestep stepindex steps",
    "state": "state idstatefrom stateid statefrom fromstate currentstate states observation observations obs from "
    "startstate s",
    "action": "action idaction actionid actions act a",
    "next_state": "nextstate idstateto nextstateid stateto tostate statenext newstate nextstates nextobservation "
    "nextobservations nextobs newobs obsnext to next stateprime sprime snext nexts sp endstate",
    "probability": "probability probabilities transitionprobability prob p",
    "reward": "reward rewards rew r",
    "terminal": "terminal terminated isterminal terminals terminations terminateds isterminated done dones isdone",
    "truncated": "truncated truncations truncateds istruncated timeout timeouts timelimittruncated islast",
    "is_first": "isfirst episodestart episodestarts",
}
_MEANINGS = {
    spelling: (column, rank)
    for column, spellings in _SPELLINGS.items()
    for rank, spelling in enumerate(spellings.split())
}
NAME_COLUMNS = ("episode", "state", "action", "next_state")
# Words of titles that may or may not mean a column.
_LIKE = {
    "terminal": "(is|episode)?(term|termin.*|done|end(s|ed)?|final|absorbing|finished|gameover|stop)(flag|state)?",
    "truncated": "(is)?trunc.*",
    "probability": "pr|proba|probs|chance|likelihood",
}
_CLOCK = re.compile(
    r"(decision|current)?(t|h|time|period|stage|epoch|round|turn|tick|iter|iteration|hour|day|weekday|week|month|quarter"
    r"|season|year|date|datetime|timestamp|timeperiod|step)s?(no|nr|num|number|id|idx|index|of\w+)?"
)
_UNIT = re.compile(r"[(\[][^()\[\]]*[)\]]\s*$")


def _words(title: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", title).casefold())


@lru_cache(maxsize=10_000)
def meaning(title: str) -> tuple[str, int]:
    """The name that a title stands for, and its rank among the titles of that name."""
    words = _words(re.sub(r"^([Ss](?:tate)?)['′’]$", r"\1 next", title))
    if exact := _MEANINGS.get("".join(words)):
        return exact
    # "Reward (€)" is the reward, but "State (after)" need not be the state.
    bare = _MEANINGS.get("".join(_words(_UNIT.sub("", title))))
    return bare if bare and bare[0] != "state" else ("_".join(words), 0)


def column_name(title: str) -> str:
    """The name that a title stands for: "Next State" -> "next_state", "Cost Damage" -> "cost_damage"."""
    return meaning(title)[0]


def is_cost(name: str) -> bool:
    return name.startswith("cost")


def is_amount(title: str) -> bool:
    return (name := column_name(title)) in ("probability", "reward") or is_cost(name)


def is_clock(title: str) -> bool:
    """Whether the title is a word for time, which may or may not mean the step."""
    return bool(_CLOCK.fullmatch("".join(_words(_UNIT.sub("", title)))))


def count_known(titles: Sequence[str]) -> int:
    """How many kinds of column these cells name. A table's header is its row with the most."""
    known = {title: name for title in titles if (name := column_name(title)) in _SPELLINGS or is_cost(name)}
    count = len({"cost" if is_cost(name) else name for name in known.values()})
    # One letter alone is more likely a cell than a title.
    return count if count > 1 or any(len(title) > 1 for title in known) else 0


def lookalike(title: str, name: str) -> bool:
    """Whether a title of no known meaning was perhaps meant for the column `name`."""
    letters, wanted = "".join(_words(title)), name.replace("_", "")
    if count_known([title]) and letters != "endstate":
        return False
    # Three letters in four are too few for a short name: "site" and "stop" are not "step".
    close = difflib.SequenceMatcher(None, letters, wanted).ratio() >= (0.75 if len(wanted) > 4 else 0.8)
    worded = name in _LIKE and any(re.fullmatch(_LIKE[name], word) for word in (letters, *_words(title)))
    return close or worded or sorted(letters) == sorted(wanted)
