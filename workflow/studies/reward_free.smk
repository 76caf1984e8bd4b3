"""The experiment of Ni, Liu and Lai (2024) and our measurements on their grid: `reward_free` in params.yaml."""

from tailwise.studies.reward_free.settings import RewardFree


def measuring_jobs(study, settings):
    experiment, tau = settings.experiment, settings.tau
    problem, cases, exploring = experiment.source(), experiment.cases(), experiment.exploring(experiment.explore)
    first_seed = exploring.model_copy(update={"seeds": exploring.seeds[:1]})
    by_explorer, measured = {}, {}

    def against_truth(label, options, budgets, **given):
        data = study.job("explore", label, problem=problem, options=options, budgets=budgets)
        return study.job("measure", label, cases=cases, explored=data, **given)

    if explorers := settings.explorers:
        seeds = [exploring.seeds[0] + count for count in range(explorers.seeds)]
        for name in explorers.names:
            options = exploring.model_copy(update={"explorer": name, "seeds": seeds})
            given = {"taus": [tau], "certify": False, "planners": experiment.chosen_planners}
            by_explorer[name] = against_truth(name, options, explorers.transitions, **given)
    if certificates := settings.certificates:
        given = {"taus": sorted({*certificates.taus, tau}), "certify": True, "planners": experiment.chosen_planners[-1:]}
        measured["certificates"] = against_truth("certificates", first_seed, certificates.transitions, **given)
    if stopping := settings.stopping:
        options = first_seed.model_copy(update={"explorer": "ucrl"})
        measured["stopping"] = study.job("stopping", "grid", problem=problem, options=options, **dict(stopping))
    if rounding := settings.discretisation:
        measured["discretisation"] = study.job("discretisation", "grid", cases=cases, tau=tau, etas=rounding.etas)
    if by_explorer or measured:
        shown = {"tau": tau, "epsilon": settings.epsilon, "delta": experiment.delta, "horizon": experiment.horizon}
        study.job("theory_reports", "grid", **shown, explorers=by_explorer, measured=measured)


def reward_free_study():
    settings = pipeline.section("reward_free", RewardFree)
    study = pipeline.study("reward_free", settings)
    if settings:
        taus = sorted({*settings.experiment.taus, settings.tau})
        evaluations = experiment_jobs(study, "grid", settings.experiment, taus)
        shown = {"setups": settings.setups(), "tau": settings.tau, "epsilon": settings.epsilon}
        study.job("paper_reports", "grid", **shown, cases=settings.experiment.cases(), evaluations=evaluations)
        measuring_jobs(study, settings)
    return study


rule reward_free:
    """The paper's figures and tables, the comparison of explorers, and the figures on the theory."""
    input:
        pipeline.reports(reward_free_study()),


rule paper_reports:
    """Write the paper's Tables 1 and 2, and draw its Figures 1 and 2."""
    input:
        true_values=made(rules.evaluate.output.true_values),
    output:
        results=directory("data/{study}/paper_reports/{job}/results"),
        figures=directory("data/{study}/paper_reports/{job}/figures"),
        record="data/{study}/paper_reports/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.reward_free.reports:paper")


rule measure:
    """Plan on each amount of explored data, and compare with the truth."""
    input:
        datasets=made(rules.explore.output.datasets),
        tables=files("cases"),
    output:
        rows="data/{study}/measure/{job}/rows.json",
        record="data/{study}/measure/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.reward_free.measure:against_truth")


rule stopping:
    """Count the episodes until the paper's stopping rule is met."""
    output:
        rows="data/{study}/stopping/{job}/rows.json",
        record="data/{study}/stopping/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.reward_free.measure:stopping")


rule discretisation:
    """Plan with rewards rounded to each step."""
    input:
        tables=files("cases"),
    output:
        rows="data/{study}/discretisation/{job}/rows.json",
        record="data/{study}/discretisation/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.reward_free.measure:discretisation")


rule theory_reports:
    """Draw and tabulate those measurements."""
    input:
        rows=made(rules.measure.output.rows, rules.stopping.output.rows, rules.discretisation.output.rows),
    output:
        results=directory("data/{study}/theory_reports/{job}/results"),
        figures=directory("data/{study}/theory_reports/{job}/figures"),
        record="data/{study}/theory_reports/{job}/job.json",
    params: order=pipeline.order
    log: LOG
    shell: call("tailwise.studies.reward_free.reports:measurements")
