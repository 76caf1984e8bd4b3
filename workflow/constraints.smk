"""Limits on spectral risk: the section `constraints` of params.yaml."""

from tailwise.pipeline.constraints.settings import Constraints


def constraints_study():
    settings = pipeline.section("constraints", Constraints)
    study = pipeline.study("constraints", settings)
    if not settings:
        return study
    jobs, solved, swept, routes = "tailwise.pipeline.constraints", {}, {}, None
    if settings.spectra:
        study.job("plot", "spectra", f"{jobs}.spectra:run", settings=settings.spectra)
    for name, given in settings.problems.items():
        if given is None:
            continue
        solving = given.solving()
        methods = list(dict.fromkeys([given.method, *(["lp", "srcpo"] if given.convergence else [])]))
        solved[name] = study.job("constrain", name, f"{jobs}.solve:solve", entry=name, solving=solving, methods=methods)
        if given.frontier:
            sweep = {"solving": solving, "spectra": given.frontier.spectra, "bounds": given.frontier.bounds}
            swept[name] = study.job("constrain", f"{name}-frontier", f"{jobs}.solve:sweep", **sweep)
        if given.convergence or given.frontier:
            drawn = {"solved": solved[name] if given.convergence else None, "swept": swept.get(name)}
            study.job("plot", name, f"{jobs}.figures:problem", entry=name, **drawn)
    if settings.routes:
        routes = study.job("constrain", "routes", f"{jobs}.solve:routes", settings=settings.routes)
        study.job("plot", "routes", f"{jobs}.figures:hazard_routes", solved=routes, size=settings.routes.size)
    study.job("tables", "all", f"{jobs}.tables:run", solved=solved, swept=swept, routes=routes)
    return study


rule constraints:
    """Spectra, constrained problems and the hazard grid."""
    input:
        pipeline.reports(constraints_study()),


rule constrain:
    """Find the best policies within limits on the risks of costs."""
    input: pipeline.inputs
    output: "data/{study}/constrain/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN
