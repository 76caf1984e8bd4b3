"""One experiment: explore → transitions → plan → evaluate, and the rules that make reports of it."""

JOBS = "tailwise.pipeline.reward_free"


def exploration_jobs(study, name, experiment):
    """Only `stop: certified` is given a reward or the list of τ, so adding one explores nothing anew."""
    explore = experiment.explore
    shared = {"problem": experiment.source(), "options": experiment.exploring(explore)}
    if explore.stop == "pac":
        function = f"{JOBS}.explore:until_pac"
        return [study.job("explore", name, function, epsilon=explore.epsilon, tau=explore.tau, **shared)]
    if explore.stop == "certified":
        goal = {
            "rewards": list(experiment.reward_sources().values()),
            "taus": experiment.taus,
            "planning": experiment.planning(),
            "epsilon": explore.epsilon,
            "max_transitions": explore.max_transitions,
        }
        return [study.job("explore", name, f"{JOBS}.explore_certified:until_certified", **goal, **shared)]
    # Each budget adds to the data of the one before.
    jobs = [None]
    for budget in explore.transitions:
        function = f"{JOBS}.explore:to_budgets"
        jobs.append(study.job("explore", f"{name}-{budget}", function, budgets=[budget], earlier=jobs[-1], **shared))
    return jobs[1:]


def transitions_job(study, name, experiment):
    """The job that builds the empirical models; None for planning on the known table alone."""
    if experiment.explore:
        function = f"{JOBS}.transitions:from_exploration"
        given = {"explored": exploration_jobs(study, name, experiment)}
    elif experiment.logs:
        function = f"{JOBS}.transitions:from_logs"
        given = {"problem": experiment.source(), "start": experiment.start, "per_step": experiment.per_step}
    else:
        return None
    return study.job("transitions", name, function, logs=experiment.logs, horizon=experiment.horizon, **given)


def experiment_jobs(study, name, experiment, taus):
    """The `plan` jobs and the `evaluate` jobs: for each reward, a list with one for each τ."""
    empirical = transitions_job(study, name, experiment)
    plans, evaluations = {}, {}
    for reward_name, reward in experiment.reward_sources().items():
        shared = {"problem": experiment.source(), "reward": reward, "empirical": empirical}
        planning = {"options": experiment.planning(), "delta": experiment.delta, "smooth": experiment.smooth}
        plans[reward_name], evaluations[reward_name] = [], []
        for tau in taus:
            label = f"{name}-{reward_name}-tau-{tau}"
            planned = study.job("plan", label, f"{JOBS}.plan:run", tau=tau, **planning, **shared)
            evaluated = study.job(
                "evaluate", label, f"{JOBS}.evaluate:run", plans=planned, horizon=experiment.horizon, **shared
            )
            plans[reward_name].append(planned)
            evaluations[reward_name].append(evaluated)
    return plans, evaluations


rule explore:
    """Collect transitions without seeing a reward."""
    input: pipeline.inputs
    output: "data/{study}/explore/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN


rule transitions:
    """Build the empirical model from explored data and logs."""
    input: pipeline.inputs
    output: "data/{study}/transitions/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN


rule plan:
    """Find the best policy for one reward and one τ, and certify it."""
    input: pipeline.inputs
    output: "data/{study}/plan/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN


rule evaluate:
    """Evaluate the policies of one reward and one τ exactly."""
    input: pipeline.inputs
    output: "data/{study}/evaluate/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN


rule tables:
    """Write tables and metrics."""
    input: pipeline.inputs
    output: "data/{study}/tables/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN


rule plot:
    """Draw figures."""
    input: pipeline.inputs
    output: "data/{study}/plot/{job}/job.json"
    params: order=pipeline.order
    log: LOG
    shell: RUN
