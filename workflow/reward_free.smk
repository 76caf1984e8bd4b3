"""The experiment of Ni, Liu and Lai (2024) and our studies on their grid: the section `reward_free` of params.yaml."""

from tailwise.pipeline.reward_free.settings import RewardFree


def paper_jobs(study, settings):
    experiment = settings.experiment
    _, evaluations = experiment_jobs(study, "grid", experiment, sorted({*experiment.taus, settings.tau}))
    shared = {"evaluations": evaluations, "setups": settings.setups()}
    study.job("tables", "paper", f"{JOBS}.paper_tables:run", epsilon=settings.epsilon, delta=experiment.delta, **shared)
    study.job("plot", "paper", f"{JOBS}.paper_figures:run", tau=settings.tau, **shared)


def theory_jobs(study, settings):
    experiment, tau, epsilon = settings.experiment, settings.tau, settings.epsilon
    problem, exploring = experiment.source(), experiment.exploring(experiment.explore)
    planning = {"problem": problem, "rewards": experiment.reward_sources(), "options": experiment.planning()}
    first_seed = exploring.model_copy(update={"seeds": exploring.seeds[:1]})

    def against_truth(label, options, budgets, **given):
        data = study.job("explore", label, f"{JOBS}.explore:to_budgets", problem=problem, options=options, budgets=budgets)
        function = f"{JOBS}.measure:against_truth"
        return study.job("measure", label, function, explored=data, **given, **planning)

    def plot(name, measured, **arguments):
        study.job("plot", name, f"{JOBS}.study_figures:{name}", measured=measured, **arguments)

    if explorers := settings.explorers:
        seeds = [exploring.seeds[0] + count for count in range(explorers.seeds)]
        measured = {}
        for name in explorers.names:
            options = exploring.model_copy(update={"explorer": name, "seeds": seeds})
            given = {"taus": [tau], "delta": None, "smooth": experiment.smooth}
            measured[name] = against_truth(name, options, explorers.transitions, **given)
        plot("explorers", measured, epsilon=epsilon)
    if certificates := settings.certificates:
        given = {"taus": sorted({*certificates.taus, tau}), "delta": experiment.delta, "smooth": experiment.smooth[-1:]}
        measured = against_truth("certificates", first_seed, certificates.transitions, **given)
        plot("certificates", measured, tau=tau, epsilon=epsilon, delta=experiment.delta)
    if stopping := settings.stopping:
        options = first_seed.model_copy(update={"explorer": "ucrl"})
        function = f"{JOBS}.stopping:run"
        plot("stopping", study.job("measure", "stopping", function, problem=problem, options=options, **dict(stopping)))
    if discretisation := settings.discretisation:
        function = f"{JOBS}.measure:discretisation"
        measured = study.job("measure", "discretisation", function, tau=tau, etas=discretisation.etas, **planning)
        plot("discretisation", measured, horizon=experiment.horizon)


def reward_free_study():
    settings = pipeline.section("reward_free", RewardFree)
    study = pipeline.study("reward_free", settings)
    if settings:
        paper_jobs(study, settings)
        theory_jobs(study, settings)
    return study


rule reward_free:
    """The paper's figures and tables, the comparison of explorers, and the figures on the theory."""
    input:
        pipeline.reports(reward_free_study()),


rule measure:
    """Take the measurements behind one figure."""
    input: pipeline.inputs
    output: "data/{study}/measure/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN
