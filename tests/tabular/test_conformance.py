"""What every solver promises. A new solver gets all of these checks from a line in `SOLVERS`."""

import math
from functools import cache

import numpy as np
import pytest

import tailwise as tw

HORIZON, LIMIT = 5, ("cost", "cvar:0.75", 9.6)
MEASURES = (
    "mean",
    "worst:20%",
    "blend:0.5,0.8",
    "steps:0.4,1,2.5@0.5,0.8",
    "var:0.8",
    "chance:4",
    "entropic:0.3",
    "evar:0.7",
)


@cache
def problem():
    """Four states with a random start. Every action may end the episode, so it also has an answer with no horizon."""
    random, (state, action, outcome) = np.random.default_rng(7), np.indices((4, 2, 3)).reshape(3, -1)
    following = (state + action + outcome) % 4
    reward, cost = random.integers(-2, 5, 24), random.integers(0, 4, 24)
    chance = np.tile([0.6, 0.25, 0.15], 8)
    options = {"terminal": outcome == 2, "costs": {"cost": cost}, "start": {0: 0.75, 2: 0.25}}
    return tw.Model.from_outcomes(state, action, following, chance, reward, **options)


@cache
def data():
    return tw.explore(problem(), HORIZON, 30_000)


def from_data(**options):
    tables = tw.Rewards.from_model(problem()), {"cost": tw.Rewards.from_model(problem(), "cost")}
    return tw.constrain_from_data(data(), *tables, LIMIT, **options)


SOLVERS = {
    **{f"plan {each}": lambda each=each: tw.plan(problem(), HORIZON, objective=each) for each in MEASURES},
    "plan a cost": lambda: tw.plan(problem(), HORIZON, 0.2, minimise="cost"),
    "plan a cost's chance": lambda: tw.plan(problem(), HORIZON, objective="chance:6", minimise="cost"),
    "plan discounted": lambda: tw.plan(problem(), HORIZON, 0.2, discount=0.93),
    "plan rounded": lambda: tw.plan(problem(), HORIZON, 0.2, eta=1.5),
    "plan with a final payoff": lambda: tw.plan(problem(), HORIZON, 0.2, final={1: 3.5}),
    "frontier": lambda: (found := tw.frontier(problem(), HORIZON, 0.2)).plan(found.points[0].cvar),
    "no horizon, discounted": lambda: tw.plan(problem(), math.inf, 0.2, discount=0.7),
    "no horizon, until the end": lambda: tw.plan(problem(), math.inf, 0.2, minimise="cost"),
    "constrain": lambda: tw.constrain(problem(), HORIZON, LIMIT),
    "constrain by srcpo": lambda: tw.constrain(problem(), HORIZON, LIMIT, method="srcpo", iterations=40),
    "constrain a chance": lambda: tw.constrain(problem(), HORIZON, ("cost", "chance:7", 0.42)),
    "constrain for a tail": lambda: tw.constrain(problem(), HORIZON, LIMIT, objective="worst:50%", readable=True),
    "constrain with no horizon": lambda: tw.constrain(problem(), math.inf, ("cost", "mean", 4.5), discount=0.7),
    **{
        f"data, {each}": lambda each=each: tw.plan_from_data(data(), problem(), 0.2, planner=each)
        for each in ("raw", "smoothed", "cautious")
    },
    "data, limits": from_data,
}


@pytest.fixture(scope="module", params=SOLVERS)
def solver(request):
    return SOLVERS[request.param]


@pytest.fixture(scope="module")
def plan(solver):
    return solver()


def judged(policy, plan, model=None):
    """`policy` under the plan's own terms."""
    terms = {"horizon": plan.policy.horizon or math.inf, "discount": plan.policy.discount}
    return tw.evaluate(policy, model or plan.model, plan.policy.limits, minimise=plan.objective.signal, **terms)


def scores(evaluation, plan):
    """The bounds on the objective, signed so that more is better."""
    return sorted(plan.objective.direction * end for end in evaluation.bounds(plan.objective.measure))


def test_the_policy_reaches_its_value_and_keeps_its_limits(plan):
    assert type(plan) is tw.Plan and type(plan.policy) is tw.Policy and type(plan.policy.agent()) is tw.Agent
    found, direction = judged(plan.policy, plan), plan.objective.direction
    low, high = scores(found, plan)
    assert direction * plan.value <= high + 1e-8 and low <= direction * plan.bound + 1e-8
    assert found.mean == pytest.approx(plan.mean, rel=1e-7 if plan.policy.horizon else 5e-3)
    assert all(report.limit.kept_by(report.least) for report in found.reports)
    assert plan.unfinished == pytest.approx(found.unfinished)


def test_no_rule_beats_the_bound(plan):
    random = np.random.default_rng(0)
    for _ in range(4):
        rule = {state: dict(enumerate(random.dirichlet([0.2, 0.2]))) for state in range(4)}
        found = judged(rule, plan, problem() if plan.estimated else None)
        best = plan.certified[1] if plan.estimated and not plan.reports else plan.bound
        if all(report.kept for report in found.reports) and not (plan.estimated and plan.reports):
            assert scores(found, plan)[0] <= plan.objective.direction * best + 1e-8
    if plan.estimated:
        truth = judged(plan.policy, plan, problem())
        assert plan.certified[0] <= truth.value(plan.objective.measure) <= plan.certified[1]
        assert all(report.kept for report in truth.reports)


def test_the_agent_in_a_users_loop_earns_the_mean(plan):
    model, policy, random = plan.model, plan.policy, np.random.default_rng(0)
    agent, paid, totals = policy.agent(seed=1), {"reward": model.reward, **model.costs}, np.zeros(300)
    for episode in range(len(totals)):
        agent.reset()
        state = random.choice(len(model.states), p=model.start)
        for step in range(policy.horizon or 500):
            pairs = range(*model.offsets_at(step)[state : state + 2])
            pair = pairs[list(model.pair_action[pairs]).index(agent.act(model.states[state]))]
            outcomes = range(*model.pair_offsets[pair : pair + 2])
            drawn = random.choice(outcomes, p=model.probability[outcomes])
            agent.observe({signal: values[drawn] for signal, values in paid.items()})
            totals[episode] += policy.discount**step * paid[plan.objective.signal][drawn]
            if model.terminal[drawn]:
                break
            state = model.next_state[drawn]
    assert totals.mean() == pytest.approx(plan.mean, abs=4 * totals.std() / np.sqrt(len(totals)))


def test_solving_again_gives_the_same_bytes(solver, plan, tmp_path):
    plan.save(tmp_path / "first.npz")
    solver().save(tmp_path / "second.npz")
    assert (tmp_path / "first.npz").read_bytes() == (tmp_path / "second.npz").read_bytes()


@pytest.mark.parametrize(("name", "load"), [("policy.npz", tw.Policy.load), ("policy.csv", tw.read_policy)])
def test_the_saved_policy_is_the_same_policy(plan, tmp_path, name, load):
    plan.save(tmp_path / name)
    before, after = judged(plan.policy, plan), judged(load(tmp_path / name), plan)
    close = {"abs": 1e-9} if plan.policy.horizon else {"rel": 5e-3}
    assert [*scores(after, plan), after.mean] == pytest.approx([*scores(before, plan), before.mean], **close)
