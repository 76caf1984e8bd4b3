"""The best policies within limits on risk: the section `constraints` of params.yaml."""

from tailwise.studies.constraints.settings import Constraints


def constraints_study():
    settings = pipeline.section("constraints", Constraints)
    study = pipeline.study("constraints", settings)
    if not settings:
        return study
    solved, swept = {}, {}
    for name, entry in settings.problems.items():
        if entry is None:
            continue
        methods = list(dict.fromkeys([entry.method, *(["lp", "srcpo"] if entry.convergence else [])]))
        given = {"case": entry.cases()["reward"], "limits": entry.limits, "empirical": transitions_job(study, name, entry)}
        solved[name] = study.job("constrain", name, methods=methods, policy_table=entry.policy_table, **given)
        if entry.frontier:
            swept[name] = study.job("sweep_limit", name, frontier=entry.frontier, **given)
    grid = study.job("routes", "hazard-grid", settings=settings.routes) if settings.routes else None
    drawn = {"spectra": settings.spectra, "size": settings.routes and settings.routes.size}
    study.job("constraint_reports", "all", **drawn, solved=solved, swept=swept, grid=grid)
    return study


rule constraints:
    """Solve each entry of `constraints`."""
    input:
        pipeline.reports(constraints_study()),


rule constrain:
    """Find the best policy within limits on the risks of costs."""
    input:
        tables=files("case"),
        models=made(rules.transitions.output.models),
    output:
        policy="data/{study}/constrain/{job}/policy.npz",
        rows="data/{study}/constrain/{job}/rows.json",
        record="data/{study}/constrain/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.constraints.solve:solve")


rule sweep_limit:
    """Find the best reward as the first limit varies."""
    input:
        tables=files("case"),
        models=made(rules.transitions.output.models),
    output:
        rows="data/{study}/sweep_limit/{job}/rows.json",
        record="data/{study}/sweep_limit/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.constraints.solve:sweep")


rule routes:
    """Find the best route across the hazard grid under each limit."""
    output:
        rows="data/{study}/routes/{job}/rows.json",
        record="data/{study}/routes/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.constraints.solve:routes")


rule constraint_reports:
    """Write the tables, figures and metrics of all these."""
    input:
        policies=made(rules.constrain.output.policy),
        rows=made(rules.constrain.output.rows, rules.sweep_limit.output.rows, rules.routes.output.rows),
    output:
        results=directory("data/{study}/constraint_reports/{job}/results"),
        figures=directory("data/{study}/constraint_reports/{job}/figures"),
        record="data/{study}/constraint_reports/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.constraints.reports:run")
