import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from tailwise.cli import COMMANDS, tailwise


@pytest.fixture
def run(tmp_path, monkeypatch, press_csv):
    """Runs a command line in a folder that holds the examples; returns its JSON, or else its result."""
    monkeypatch.chdir(tmp_path)
    for name in ("press.csv", "wear.csv", "wear-rule.csv"):
        shutil.copy(press_csv.with_name(name), tmp_path)

    def invoke(line, fails=False):
        result = CliRunner().invoke(tailwise, line, catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return json.loads(result.stdout) if "--json" in line and not fails else result

    return invoke


@pytest.mark.parametrize(
    ("problem", "optima"),
    [
        ("press.csv --horizon 12", [17.303685, 21.638961, 27.287097]),
        ("gym:FrozenLake8x8-v1 --horizon 200", [0, 0.652881, 0.913220]),
        ("gym:CliffWalkingSlippery-v1 --horizon 100", [-100, -91.521092, -63.013373]),
        ("gym:Taxi-v4 --env-arg is_rainy=true --horizon 50", [-7.256850, -2.406016, 3.954548]),
    ],
)
def test_known_optima(run, problem, optima):
    plans = run(f"plan {problem} --tau 0.05 --tau 0.25 --tau 1 --json")["plans"]
    assert [plan["cvar"] for plan in plans] == pytest.approx(optima, abs=1e-6)
    assert all(plan["upper"] == plan["cvar"] and {"tau", "mean", "budget"} <= set(plan) for plan in plans)


def test_the_per_start_objective(run):
    taxi = "gym:Taxi-v4 --env-arg is_rainy=True"
    plan = run(f"plan {taxi} --horizon 50 --tau 0.05 --per-start --out p --json")["plans"][0]
    assert plan["cvar"] == pytest.approx(-4.260, abs=1e-3)


def test_a_policy_remembers_its_start_and_discount(run):
    plans = run("plan press.csv --horizon 12 --start cracked --discount 0.9 --tau 0.1 --tau 0.5 --out p --json")[
        "plans"
    ]
    for plan in plans:
        result = run(f"evaluate p press.csv --tau {plan['tau']} --json")
        assert plan["cvar"] - 1e-9 <= result["cvar"] <= plan["upper"]
        assert result["mean"] == pytest.approx(plan["mean"])
    assert run("evaluate p press.csv --tau 0.5 --start new --json")["mean"] > plans[1]["mean"] + 1


def test_explore_plan_evaluate(run):
    assert run("explore grid:1 --horizon 20 --transitions 3e7 --out data --json")["transitions"] == 3 * 10**7
    low, high = run("plan data --reward grid:2 --tau 0.05 --out p --json")["plans"][0]["certified"]
    assert 0 < low <= run("evaluate p grid:2 --tau 0.05 --json")["cvar"] <= 11.503248 <= high
    table = run("plan data --reward grid:2 --tau 0.05").stdout
    assert table.index("certified lower") < table.index("estimate")


def test_exploring_until_certified_and_adding_more(run):
    goal = "--reward press.csv --tau 0.25"
    first = run(f"explore press.csv --horizon 12 --epsilon 0.5 {goal} --out data --json")["transitions"]
    low, high = run(f"plan data {goal} --json")["plans"][0]["certified"]
    assert low <= 21.638961 <= high <= low + 0.5
    assert run("explore press.csv --transitions 100 --resume data --out data --json")["transitions"] == first + 100
    failed = run(f"explore press.csv --horizon 12 --epsilon 0.01 {goal} --transitions 1000 --out short", fails=True)
    assert "--resume" in failed.stderr
    assert run("plan short --reward press.csv --tau 1 --json")["plans"][0]["certified"][1] > 27.28


def test_logs_are_planned_on_and_collected(run, tmp_path):
    header = "episode,state,action,next_state\n"
    (tmp_path / "a.csv").write_text(header + "1,worn,service,new\n1,new,gentle,new\n")
    (tmp_path / "b.csv").write_text(header + "1,worn,gentle,worn\n1,worn,hard,cracked\n")
    run("collect a.csv --out data")
    assert run("collect data b.csv --out data --json")["transitions"] == 4
    assert "same data" in run("collect data a.csv --out data", fails=True).stderr
    plan = run("plan a.csv --reward press.csv --tau 1 --out p --json")["plans"][0]
    assert plan["cvar"] == run("evaluate p press.csv --json")["mean"] == 1


def test_a_log_of_numpy_arrays_takes_the_options_of_a_log(run, tmp_path):
    np.savez(tmp_path / "log.npz", episode=[1, 1], state=[0, 0], action=[0, 0], next_state=[0, 0])
    found = run("collect log.npz --per-step --horizon 3 --out data --json")
    assert (found["pairs_tried"], found["horizon"]) == (2, 3)
    assert "only to logs" in run("collect data --per-step --out more", fails=True).stderr


def test_every_objective_in_one_command(run):
    optima = {"worst:5%": 17.303685, "blend:0.5,0.95": 22.103033, "var:0.95": 21, "chance:20": 0.0369}
    optima |= {"entropic:0.5": 20.585391, "evar:0.95": 14.7038}
    asked = " ".join(f"--objective {each}" for each in optima)
    plans = run(f"plan press.csv --horizon 12 {asked} --out p.csv --json")["plans"]
    assert {plan["objective"]: plan["value"] for plan in plans} == pytest.approx(optima, rel=1e-3)
    for plan in plans:
        assert set(plan) >= {"bound", "mean", "exact", "unfinished"}
        found = run(f"evaluate p.csv press.csv --objective {plan['objective']} --json")
        assert (found["value"], found["mean"]) == pytest.approx((plan["value"], plan["mean"]), rel=1e-4)


def test_a_cost_is_minimised_in_its_own_sign_with_a_final_payoff(run, tmp_path):
    (tmp_path / "costs.csv").write_text(
        "state,action,next_state,probability,Cost\nb,go,a,1,0\na,go,a,0.5,1\na,go,b,0.5,3\n"
    )
    (tmp_path / "final.csv").write_text("state,payoff\nb,10\n")
    assert "--minimise cost" in run("plan costs.csv --horizon 1 --tau 0.5", fails=True).stderr
    question = "costs.csv --horizon 1 --start a --minimise Cost --tau 0.5"
    (plan,) = run(f"plan {question} --final final.csv --out p --json")["plans"]
    assert (plan["value"], plan["bound"], plan["mean"]) == (13, 13, 7)
    assert run("evaluate p costs.csv --final final.csv --json")["value"] == 13
    # A table has no start of its own, but its first step shows where it was planned from.
    run(f"plan {question} --out p.csv")
    assert run("evaluate p.csv costs.csv --minimise cost --tau 0.5 --json")["value"] == 3


def test_a_rule_beside_the_optimum_and_the_frontier(run, tmp_path):
    question = "wear.csv --horizon 24 --tau 0.1"
    rule = run(f"evaluate wear-rule.csv {question} --json")
    assert (rule["value"], rule["mean"]) == pytest.approx((-157.877180, -92.257469))
    found = run(f"plan {question} --against wear-rule.csv --frontier --plot both.png --json")
    assert found["against"]["value"] == pytest.approx(rule["value"]) and (tmp_path / "both.png").exists()
    assert found["frontier"][0]["cvar"] == pytest.approx(found["plans"][0]["value"]) == pytest.approx(-119.367768)
    assert found["frontier"][-1]["mean"] == pytest.approx(
        run("plan wear.csv --horizon 24 --tau 1 --json")["plans"][0]["mean"]
    )
    table = run(f"plan {question} --against wear-rule.csv --frontier").stdout
    assert "wear-rule.csv" in table and "-157.8772" in table and "The frontier" in table


def test_a_rule_on_data_is_bounded_and_beaten(run):
    run("explore wear.csv --horizon 24 --transitions 300000 --out data")
    question = "data --reward wear.csv --possible wear.csv --tau 0.1"
    low, high = run(f"evaluate wear-rule.csv {question} --json")["certified"]
    assert low < -157.87718 < high < low + 40
    rival = run(f"plan {question} --against wear-rule.csv --json")["against"]
    assert rival["beaten"] and rival["certified"][0] < -157.87718 < rival["certified"][1]
    assert "proved better than wear-rule.csv" in run(f"plan {question} --against wear-rule.csv").stdout


def test_a_horizon_that_cuts_episodes_off_says_so(run, tmp_path):
    (tmp_path / "route.csv").write_text(
        "state,action,next_state,probability,reward,terminal\ndepot,wait,depot,1,-1,no\n"
        "depot,highway,goal,0.9,-30,yes\ndepot,highway,goal,0.1,-90,yes\ndepot,backroad,goal,1,-55,yes\n"
    )
    assert run("plan route.csv --horizon 20 --tau 0.05 --json")["plans"][0]["unfinished"] == 1
    assert "cuts off 100% of episodes" in run("plan route.csv --horizon 20 --tau 0.05").stdout
    plans = run("plan route.csv --horizon inf --tau 0.05 --tau 0.5 --out p --json")["plans"]
    assert [(plan["value"], plan["unfinished"]) for plan in plans] == [(-55, 0), (pytest.approx(-42), 0)]
    assert run("evaluate p route.csv --tau 0.5 --json")["value"] == pytest.approx(-42)


def test_pictures(run, tmp_path):
    run("plan press.csv --horizon 12 --tau 0.1 --out p --plot returns.png --trade-off trade.pdf")
    run("evaluate p press.csv --plot again.png")
    assert (tmp_path / "returns.png").read_bytes().startswith(b"\x89PNG") and (tmp_path / "again.png").exists()
    assert (tmp_path / "trade.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("plan grid:1 --tau 0 --out p --force", "(0, 1]"),
        ("plan grid:1 --tau 1.5 --out p --force", "(0, 1]"),
        ("plan grid:1 --tau 0.5 --out p", "already exists"),
        ("plan grid:1 --tau 0.5 --out p --force --plot picture.doc", "picture.doc"),
        ("plan press.csv --horizon 3 --tau 0.5 --out ./press.csv --force", "an input"),
        ("plan grid:1 --tau 0.5 --out s.png --plot s.png", "another output"),
        ("plan grid:1", "--objective"),
        ("plan grid:1 --objective worst:5", "worst:5%"),
        ("plan grid:1 --objective var:0.9 --frontier", "--tau"),
        ("plan grid:1 --tau 0.5 --against logged", "needs a log"),
        ("evaluate wear-rule.csv wear.csv", "--horizon"),
        ("evaluate runs/none --episodes 5", "no such run"),
        ("plan grid:3 --tau 0.5", "grid:1"),
        ("plan press.csv --tau 0.5", "--horizon"),
        ("plan press.csv --horizon 3 --tau 0.5 --start old", "'old' is not a state"),
        ("plan grid:1 --tau 0.5 --delta 0.1", "--delta does not apply"),
        ("plan data --tau 0.5", "--reward"),
        ("plan data --reward press.csv --tau 0.5", "no value for action"),
        ("plan cut --reward grid:1 --tau 0.5 --out p --force", "truncated"),
        ("plan p --reward grid:1 --tau 0.5", "holds a policy"),
        ("explore grid:1 --transitions 10 --out data", "already exists"),
        ("explore grid:1 --out more", "when to stop"),
        ("explore gym:CartPole-v1 --horizon 5 --transitions 10 --out more", "discrete"),
        ("evaluate p press.csv --tau 0.5", "another problem"),
        ("evaluate p grid:2 --tau 0.5", "another problem"),
        ("evaluate p grid:1 --tau 0", "(0, 1]"),
        ("evaluate data grid:1", "holds a dataset"),
        ("evaluate nothing grid:1", "no policy"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(run, tmp_path, line, cause):
    run("plan grid:1 --tau 0.05 --out p")
    run("explore grid:1 --transitions 100 --out data")
    (tmp_path / "cut").write_bytes((tmp_path / "data").read_bytes()[:-40])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(line, fails=True)
    assert cause in result.stderr and result.stderr.count("\n") == 1 and not result.stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_help_lists_every_command(run):
    assert all(f"  {name} " in run("--help").stdout for name in COMMANDS)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_planning_a_built_in_imports_nothing_that_it_does_not_need():
    result = python(
        "import sys; from tailwise.cli import tailwise\n"
        "tailwise('plan grid:1 --tau 0.05'.split(), standalone_mode=False)\n"
        "print(sorted({'pandas', 'matplotlib', 'gymnasium', 'torch'} & set(sys.modules)))"
    )
    assert result.stdout.splitlines()[-1] == "[]", result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on address space is read on Linux only")
def test_a_plan_that_does_not_fit_under_a_memory_cap_is_refused():
    result = python(
        "import resource, psutil; from tailwise.cli import tailwise\n"
        "tailwise('plan grid:2 --tau 0.05'.split(), standalone_mode=False)\n"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 300 * 2**20, -1))\n"
        "tailwise('plan grid:2 --tau 0.05 --eta 1e-6'.split())"
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "GB of memory, and 0.3" in result.stderr and "larger tolerance or eta" in result.stderr
