"""Options of the command line in combination."""

import json

import pytest
from click.testing import CliRunner

from tailwise.cli import tailwise

_OPTION = """state,action,next_state,probability,reward,terminal
low,exercise,low,1,9.5,1
low,hold,high,0.45,-0.1,0
low,hold,low,0.55,-0.1,0
high,exercise,high,1,2,1
high,hold,high,0.45,-0.1,0
high,hold,low,0.55,-0.1,0
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "option.csv").write_text(_OPTION)
    (tmp_path / "hold.csv").write_text("state,action\n*,hold\n")
    return lambda line: CliRunner().invoke(tailwise, line, catch_exceptions=False)


def test_the_reward_is_not_maximised_when_asked_to_be_minimised(run):
    for command in ("plan", "evaluate hold.csv", "explore --epsilon 5 --reward option.csv --out data"):
        result = run(f"{command} option.csv --horizon 2 --tau 0.5 --minimise Reward")
        assert result.exit_code == 1 and "is the reward" in result.output


def test_a_rule_that_never_ends_is_named_as_the_cause(run):
    assert "hold.csv cannot be compared" in run("plan option.csv --horizon inf --tau 0.5 --against hold.csv").output


def test_a_table_with_a_discounted_budget_needs_no_horizon(run, press_csv):
    line = f"plan {press_csv} --horizon inf --discount 0.3 --tau 0.1 --out policy.csv --json"
    (plan,) = json.loads(run(line).stdout)["plans"]
    found = json.loads(run(f"evaluate policy.csv {press_csv} --tau 0.1 --json").stdout)
    assert found["value"] == pytest.approx(plan["value"], rel=0.01)


def test_json_takes_numpy_numbers(capsys):
    import numpy as np

    from tailwise.cli.options import print_json

    print_json({"exact": np.True_, "count": np.int64(2)})
    assert json.loads(capsys.readouterr().out) == {"exact": True, "count": 2}


@pytest.mark.parametrize("objective", ["worst:20%", "var:0.8", "chance:8"])
def test_a_table_for_rewards_on_no_lattice_is_read_back(run, tmp_path, objective):
    rows = "a,safe,b,1,1.41421356237309,0\na,bet,b,0.9,3.14159265358979,0\na,bet,a,0.1,-2.71828182845905,0\n"
    rows += "b,safe,b,1,5,1\nb,bet,b,0.6,9,1\nb,bet,b,0.4,2,1\n"
    (tmp_path / "bets.csv").write_text(f"{_OPTION.splitlines()[0]}\n{rows}")
    options = f"bets.csv --horizon inf --objective {objective} --effort 0.01 --json"
    (plan,) = json.loads(run(f"plan {options} --out policy.csv").stdout)["plans"]
    assert "rounded" not in (tmp_path / "policy.csv").read_text()
    found = json.loads(run(f"evaluate policy.csv {options.replace('--effort 0.01', '')}").stdout)
    assert found["value"] == pytest.approx(plan["value"], rel=2e-3)
