"""Your own problems, the section `problems` of params.yaml: explore → transitions → plan → evaluate → tables and plot."""

from tailwise.studies.problems.settings import Problems
from tailwise.studies.problems.sources import Reading


def exploration_jobs(study, name, entry):
    """Only `stop: certified` is given a reward or the objectives, so adding one explores nothing anew."""
    if not (explore := entry.explore):
        return []
    shared = {"problem": entry.source(), "options": entry.exploring(explore)}
    if explore.stop == "pac":
        return [study.job("explore", name, budgets=[], pac=(explore.epsilon, explore.tau), **shared)]
    if explore.stop == "certified":
        until = explore.model_dump(include={"epsilon", "focus", "max_transitions"})
        cases = list(entry.cases().values())
        return [study.job("explore_certified", name, cases=cases, goals=entry.goals, **until, **shared)]
    # Each budget adds to the data of the one before.
    jobs = [None]
    for budget in explore.transitions:
        jobs.append(study.job("explore", f"{name}-{budget}", budgets=[budget], earlier=jobs[-1], **shared))
    return jobs[1:]


def transitions_job(study, name, entry):
    """The job that builds the empirical models; None for planning on the known table alone."""
    if not (entry.explore or entry.logs):
        return None
    given = {"logs": entry.logs, "horizon": entry.horizon, "per_step": entry.per_step, "start": entry.start}
    given |= {"problem": entry.source(), "tables": entry.pick(Reading)}
    return study.job("transitions", name, explored=exploration_jobs(study, name, entry), **given)


def experiment_jobs(study, name, entry, goals):
    """The `evaluate` jobs: for each reward, a list with one for each τ and each objective."""
    given = {"empirical": transitions_job(study, name, entry), "planners": entry.chosen_planners}
    given |= {"against": entry.against, "policy_table": entry.policy_table}
    evaluations = {reward: [] for reward in entry.cases()}
    for reward, case in entry.cases().items():
        for goal in goals:
            label = f"{name}-{reward}-{goal}"
            plans = study.job("plan", label, case=case, goal=goal, **given)
            evaluations[reward].append(study.job("evaluate", label, case=case, plans=plans))
    return evaluations


def problems_study():
    entries = {name: entry for name, entry in (pipeline.section("problems", Problems) or {}).items() if entry}
    study = pipeline.study("problems", entries)
    evaluations = {name: experiment_jobs(study, name, entry, entry.goals) for name, entry in entries.items()}
    for name, entry in entries.items():
        shared = {"problem": name, "against": entry.against}
        study.job("plot", name, cases=entry.cases(), evaluations=evaluations[name], **shared)
        for reward, case in entry.cases().items() if entry.frontier else ():
            least_tau = evaluations[name][reward][0]
            study.job("frontier", f"{name}-{reward}", reward=reward, case=case, evaluated=least_tau, **shared)
    if entries:
        study.job("tables", "all", evaluations=evaluations, deltas={name: entries[name].delta for name in entries})
    return study


rule problems:
    """Plan for each entry of `problems`."""
    input:
        pipeline.reports(problems_study()),


rule explore:
    """Collect transitions without seeing a reward."""
    input:
        problem=files("problem"),
        earlier=made("data/{study}/explore/{job}/datasets"),
    output:
        datasets=directory("data/{study}/explore/{job}/datasets"),
        record="data/{study}/explore/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.problems.explore:run")


rule explore_certified:
    """Collect transitions until the certificates for the given rewards are narrow enough."""
    input:
        problem=files("problem"),
        rewards=files("cases"),
    output:
        datasets=directory("data/{study}/explore_certified/{job}/datasets"),
        record="data/{study}/explore_certified/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.problems.explore_certified:run")


rule transitions:
    """Join explored data and logs into empirical models."""
    input:
        datasets=made(rules.explore.output.datasets, rules.explore_certified.output.datasets),
        logs=files("logs"),
    output:
        models=directory("data/{study}/transitions/{job}/datasets"),
        record="data/{study}/transitions/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.problems.transitions:run")


rule plan:
    """Find the best policy for one reward and one objective: on the known table, and on each empirical model."""
    input:
        tables=files("case"),
        user_rule=files("against"),
        models=made(rules.transitions.output.models),
    output:
        policies=directory("data/{study}/plan/{job}/policies"),
        plans="data/{study}/plan/{job}/plans.json",
        record="data/{study}/plan/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.problems.plan:best_policies")


rule evaluate:
    """Work out exactly what those policies achieve on the true table."""
    input:
        tables=files("case"),
        policies=made(rules.plan.output.policies),
        plans=made(rules.plan.output.plans),
    output:
        true_values="data/{study}/evaluate/{job}/values.json",
        record="data/{study}/evaluate/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.problems.plan:true_values")


rule tables:
    """Write a table and the chosen policies for each problem, and the metrics."""
    input:
        true_values=made(rules.evaluate.output.true_values),
    output:
        results=directory("data/{study}/tables/{job}/results"),
        record="data/{study}/tables/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.problems.tables:run")


rule plot:
    """Draw one problem's figures."""
    input:
        tables=files("cases"),
        user_rule=files("against"),
        true_values=made(rules.evaluate.output.true_values),
    output:
        figures=directory("data/{study}/plot/{job}/figures"),
        record="data/{study}/plot/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.problems.figures:run")


rule frontier:
    """Find the best mean for each value of the CVaR."""
    input:
        tables=files("case"),
        user_rule=files("against"),
        true_values=made(rules.evaluate.output.true_values),
    output:
        results=directory("data/{study}/frontier/{job}/results"),
        figures=directory("data/{study}/frontier/{job}/figures"),
        record="data/{study}/frontier/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.problems.figures:frontier")
