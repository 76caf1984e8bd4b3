"""Users' own problems: the section `problems` of params.yaml."""

from tailwise.pipeline.reward_free.settings import Problems


def problems_study():
    experiments = {name: given for name, given in (pipeline.section("problems", Problems) or {}).items() if given}
    study = pipeline.study("problems", experiments)
    plans, evaluations = {}, {}
    for name, experiment in experiments.items():
        plans[name], evaluations[name] = experiment_jobs(study, name, experiment, experiment.taus)
        study.job("plot", name, f"{JOBS}.problem_figures:run", problem=name, evaluations=evaluations[name])
    if experiments:
        deltas = {name: experiment.delta for name, experiment in experiments.items()}
        study.job("tables", "all", f"{JOBS}.problem_tables:run", plans=plans, evaluations=evaluations, deltas=deltas)
    return study


rule problems:
    """Plan for each entry of `problems`."""
    input:
        pipeline.reports(problems_study()),
