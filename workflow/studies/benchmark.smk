"""The default learner on other people's environments: the section `benchmark` of params.yaml. It takes hours."""

from tailwise.studies.benchmark import Benchmark

OUTSIDE = pipeline.section("benchmark", Benchmark) or {}
BENCHMARK = trainings.study(
    "benchmark",
    OUTSIDE,
    [Series("benchmark", name, entry.method, entry) for name, entry in OUTSIDE.items()],
    draw="tailwise.studies.benchmark:draw",
)


rule benchmark_study:
    """Train the runs that are missing or stale, and write their table."""
    name: "benchmark"
    input:
        trainings.unrecorded(BENCHMARK),
    localrule: True
    run:
        trainings.redraw(BENCHMARK)
