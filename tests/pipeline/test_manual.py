"""What docs/pipeline.md shows is what the pipeline does."""

import re
from pathlib import Path

from tailwise.pipeline.params import read_params, validate
from tailwise.studies.constraints.settings import Constraints
from tailwise.studies.problems.settings import Problems

ROOT = Path(__file__).parents[2]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/pipeline.md").read_text("utf-8"), re.DOTALL)


def test_the_rule_graph_has_each_file_that_one_rule_takes_from_another():
    rules = re.split(r"\nrule ", "".join(file.read_text("utf-8") for file in (ROOT / "workflow").glob("*.smk")))
    edges = {(source, rule.partition(":")[0]) for rule in rules for source in re.findall(r"rules\.(\w+)\.output", rule)}
    drawn = set(re.findall(r"(\w+) -- .* --> (\w+)", blocks("mermaid")[0]))
    assert drawn == edges - {("routes", "constraint_reports")}


def test_the_examples_of_parameters_are_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for name in ("monday", "tuesday", "output", "shifts"):
        Path(f"{name}.csv").touch()
    Path("params.yaml").write_text("".join(blocks("yaml")[:2]), "utf-8")
    params = read_params(Path("params.yaml"))
    assert validate("problems", params["problems"], Problems, "")["failures"].goals == ["mean", "chance:0"]
    assert len(validate("constraints", params["constraints"], Constraints, "").problems["press"].limits) == 2


def test_a_study_can_be_added_as_described(new_project):
    project = new_project("walks: {steps: 1e3, drifts: [0, 1]}")
    (project / "workflow/studies").mkdir()
    (project / "walks.py").write_text(blocks("python")[0])
    (project / "workflow/studies/walks.smk").write_text(blocks("snakemake")[0])
    assert project.run() == ["summarise", "walk", "walk"]
    ends = [float(line.split(",")[1]) for line in (project / "results/walks/ends.csv").read_text().splitlines()[1:]]
    assert round(ends[1] - ends[0]) == 1000
    assert [path.name for path in (project / "results").iterdir()] == ["walks"]
