"""Problems from a Python function, and from the exports of PRISM and Storm."""

import gzip
import itertools
import re
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from tailwise import TailwiseError, TooLargeError, from_gymnasium, load_problem, load_rewards, plan
from tailwise.tabular.readers import from_function, functions
from tailwise.tabular.readers.prism import read_prism


def gamble(wealth):
    for stake in range(1, min(wealth, 4 - wealth) + 1):
        yield stake, 0.4, wealth + stake, wealth + stake == 4
        yield stake, 0.6, wealth - stake, 0, False, {"loss": stake}


@pytest.mark.parametrize("batch", [1, 1000])
def test_a_function_gives_the_states_that_it_reaches(monkeypatch, batch):
    monkeypatch.setattr(functions, "_BATCH", batch)
    model = from_function(gamble, 1)
    assert sorted(model.states) == list("01234")
    assert plan(model, 50, 1).cvar == pytest.approx(0.16)  # bold play
    assert model.terminal.tolist() == [model.states[each] in "04" for each in model.next_state]
    assert model.costs["loss"].sum() == 5
    assert plan(from_function(gamble, {1: 0.5, 2: 0.5}), 50, 1).cvar == pytest.approx(0.28)


def test_outcomes_by_action_are_written_as_in_gymnasium():
    env = gymnasium.make("FrozenLake-v1")
    table = env.unwrapped.P
    for actions in (range(4), table.__getitem__):
        model = from_function(lambda state, action: table[state][action], 0, actions=actions)
        assert plan(model, 30, 0.8).cvar == pytest.approx(plan(from_gymnasium(env), 30, 0.8).cvar)


def test_endings_and_impossible_outcomes_are_not_followed():
    model = from_function(lambda n: [("go", 1, n + 1, 1, n == 2), ("go", 0, -n - 1, 0)], 0)
    assert plan(model, 10, 1).cvar == 3


@pytest.mark.parametrize(
    ("outcomes", "error", "message"),
    [
        (lambda n: [("go", 1, n + 1, 0)], TooLargeError, "More than 100 states"),
        (lambda n: itertools.repeat(("go", 0.1, 0, 0)), TooLargeError, "outcomes or more"),
        (lambda n: None, TailwiseError, "must yield"),
        (lambda n: [], TailwiseError, "no outcomes for the start"),
        (lambda n: [(1.0, 0, 0)], TailwiseError, "has 3 parts"),
        (lambda n: [("go", 1, [0], 0)], TailwiseError, "unhashable"),
        (lambda n: [("go", 1, 0, 0, 2.5)], TailwiseError, "true or false"),
        (lambda n: [("go", 0.5, 0, 0)], TailwiseError, "State 0, action 'go': .* sum to 0.5"),
    ],
)
def test_faulty_functions(monkeypatch, outcomes, error, message):
    monkeypatch.setattr(functions, "MAX_OUTCOMES_OF_A_STATE", 30_000)
    with pytest.raises(error, match=message):
        from_function(outcomes, 0, max_states=100)


SHOP = """
import gymnasium, tailwise.tabular.readers as readers
gymnasium.register("ShopLake-v0", "gymnasium.envs.toy_text:FrozenLakeEnv")
def build(price=2):
    return readers.from_function(lambda state: [("sell", 1, state, 6 / price)], "open")
model, number = build(), 3
"""


def test_modules_in_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "corner_shop.py").write_text(SHOP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    assert len(load_problem("gym:corner_shop:ShopLake-v0").states) == 16
    assert load_problem("py:corner_shop:model").reward.tolist() == [3]
    assert load_rewards("py:corner_shop.py:build", env_args={"price": 3}).values.tolist() == [2]
    for spec, arguments, message in (
        ("py:corner_shop", None, "Write py:MODULE:NAME"),
        ("py:corner_shp:model", None, "No module named 'corner_shp'"),
        ("py:corner_shop:modle", None, "Did you mean 'model'"),
        ("py:corner_shop:number", None, "not a Model"),
        ("py:corner_shop:model", {"price": 1}, "takes no arguments"),
        ("py:corner_shop:build", {"price": 0}, r"corner_shop.py, line 5. ZeroDivisionError"),
    ):
        with pytest.raises(TailwiseError, match=message):
            load_problem(spec, env_args=arguments)
    gymnasium.registry.pop("ShopLake-v0")


# From the depot, a ferry takes 1 hour and fails half the time; the road, by way of a town, takes 3 and fuel.
ROWS = "0 0 0 0.5 ferry\n0 0 2 1/2 ferry\n0 1 1 1 road\n1 0 2 1 road\n2 0 0 1\n"
PRISM = {
    "trip.tra": f"# Transitions (MDP)\n3 4 5\n{ROWS}",
    "trip.lab": '# Labels\n0="init" 1="deadlock" 2="home" 3="town"\n0: 0\n1: 3\n2: 2\n',
    "trip.sta": "# States\n(x,there)\n0:(0,false)\n1:(5,false)\n2:(9,true)\n",
    "trip1.srew": '# Reward structure "time"\n# State rewards\n3 3\n0 1\n1 1\n2 1\n',
    "trip1.trew": '# Reward structure "time"\n# Transition rewards\n3 4 1\n0 1 1 1\n',
    "trip2.srew": '# Reward structure "fuel"\n# State rewards\n3 0\n',
    "trip2.trew": '# Reward structure "fuel"\n# Transition rewards\n3 4 2\n1 0 2 4\n0 1 1 2.5\n',
    "trip3.tra": "1 1\n0 0 1\n",
    "trip3.srew": "1 1\n0 1\n",
}
STORM = {
    "trip.tra": f"mdp\n{ROWS}",
    "trip.lab": "#DECLARATION\ninit home town\n#END\n0 init\n1 town\n2 home\n",
    "trip.time.state.rew": "0 1\n1 1\n2 1\n",
    "trip.time.trans.rew": "0 1 1 1\n",
    "trip.fuel.trans.rew": "0 1 1 2.5\n1 0 2 4\n",
}
DRN = {
    "trip.drn": "// Exported by storm\n@type: MDP\n@parameters\n\n@reward_models\ntime fuel \n"
    "@nr_states\n3\n@nr_choices\n4\n"
    "@model\nstate 0 [1, 0] init\n//[x=0\t& !there]\n\taction ferry [0, 0]\n\t\t0 : 0.5\n\t\t2 : 1/2\n"
    "\taction road [1, 5/2]\n\t\t1 : 1\nstate 1 [1, 0] town\n//[x=5\t& !there]\n\taction road [0, 4]\n\t\t2 : 1\n"
    'state 2 [1, 0] "home"\n//[x=9\t& ]\n\taction __NOLABEL__ [0, 0]\n\t\t0 : 1\n'
}


@pytest.fixture
def saved(tmp_path):
    def save(files):
        for name, text in files.items():
            (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
        return tmp_path / next(iter(files))

    return save


PADDED = {"trip.drn": DRN["trip.drn"].replace("\n", "  \r\n")}


@pytest.mark.parametrize("files", [PRISM, STORM, DRN, PADDED, {f"{name}.gz": text for name, text in PRISM.items()}])
def test_each_export_gives_the_same_problem(saved, files):
    path = saved(files)
    model = load_problem(path, env_args={"goal": "home", "reward": "fuel"})
    assert model.states == (("0", "1", "2") if files is STORM else ("0,0", "5,0", "9,1"))
    assert (model.actions, sorted(model.costs)) == (("0", "ferry", "road"), ["cost_fuel", "cost_time"])
    assert model.reward.tolist() == model.costs["cost_fuel"].tolist() == [0, 0, 2.5, 4, 0]
    assert model.costs["cost_time"].tolist() == [1, 1, 2, 1, 0]
    assert model.terminal.tolist() == [False, True, False, True, True]
    assert plan(read_prism(path, goal="home & !town", reward="goal"), 1, 1).cvar == 0.5
    assert plan(read_prism(path, goal="town | init", reward="time"), 5, 1).cvar == 0
    assert load_rewards(path, column="time").possible_values.tolist() == [1, 2]
    with pytest.raises(TailwiseError, match=r"several reward structures.*--minimise"):
        load_problem(path)


CHAIN = {"m.tra": "3 2\n0 1 0.25\n0 2 0.75\n", "m.lab": '0="init" 1="won"\n0: 0\n1: 1\n'}


def test_defaults(saved):
    assert plan(read_prism(saved(CHAIN), goal="won"), 5, 1).cvar == 0.25
    with pytest.raises(TailwiseError, match="has no rewards"):
        read_prism(saved(CHAIN))
    path = saved(CHAIN | {"m.srew": "3 1\n0 7\n"})
    for model in (read_prism(path), read_prism(path, goal="won|absorbing")):
        assert (model.reward[:2].tolist(), model.terminal.all(), list(model.costs)) == ([7, 7], True, ["cost"])
    with pytest.raises(TailwiseError, match="'2' is not a goal, is never left and costs nothing"):
        read_prism(path, goal="won")


def test_choices_with_one_label_stay_apart(saved):
    model = read_prism(saved({"m.tra": "1 3 3\n0 0 0 1 go\n0 1 0 1 go\n0 2 0 1 rest\n"}), need_reward=False)
    assert np.array(model.actions)[model.pair_action].tolist() == ["go.0", "go.1", "rest"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.tra": "# Transitions (CTMC)\n1 1\n0 0 1\n"}, "type CTMC"),
        ({"m.tra": "3 3\n0 1 1\n"}, "announces 3 transitions, and has 1"),
        ({"m.tra": "1 1\n0 0 p\n"}, "a number for every constant"),
        ({"m.tra": ""}, "is empty"),
        (CHAIN | {"m.trew": "3 1\n1 0 1\n"}, "not in the model"),
        (CHAIN | {"m.srew": "9 1\n0 1\n"}, "another model"),
        (CHAIN | {"m.lab": '0="init" 1="goal"\n0: 0\n1: 0 1\n'}, "2 initial states"),
        ({"m.drn": DRN["trip.drn"].partition("state 2")[0]}, "announces 3 states, and has 2"),
    ],
)
def test_faulty_exports(saved, files, message):
    with pytest.raises(TailwiseError, match=message):
        read_prism(saved(files))


def test_the_manuals_shop_is_a_problem(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "inputs.md").read_text("utf-8")
    log, shop = re.findall(r"```python\n(import tailwise.*?)```", page, re.DOTALL)
    exec(log, {})
    (tmp_path / "manual_shop.py").write_text(shop)
    monkeypatch.syspath_prepend(tmp_path)
    # In a single step, one item is best: it costs 2 and sells for 5 four times in five.
    assert plan(load_problem("py:manual_shop:problem", env_args={"shelf": 1}), 1, 1).value == pytest.approx(2)
