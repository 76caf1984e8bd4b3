"""Run `snakemake` for the default studies, or name one. Everything is set in params.yaml; see docs/pipeline.md.

A rule file declares a study's jobs, and has a rule for each kind of job. A job writes into a folder under data/ that
is named by a hash of its parameters, input files, code and earlier jobs. Its record, job.json, is written last.
"""

from pathlib import Path

from tailwise.pipeline.workflow import LOG, Pipeline, call, lift_rate_limit

pipeline = Pipeline(workflow.config_settings.configfiles, workflow.config_settings.config, on_node=workflow.remote_exec)
config = pipeline.with_page(config)
made, files = pipeline.made, pipeline.files


report: "workflow/report/page.rst"


wildcard_constraints:
    study=r"\w+",
    job=r"[\w.-]+",


rule all:
    """The reports of every default study."""
    input:
        pipeline.reports(),


include: "workflow/problems.smk"
include: "workflow/constraints.smk"
include: "workflow/trainings.smk"


for study_file in sorted(Path(workflow.basedir).glob("workflow/studies/*.smk")):

    include: study_file


pipeline.finish(workflow.rules)


rule publish:
    """Copy a study's reports to their fixed names in results/ and figures/."""
    input:
        pipeline.jobs,
    output:
        touch(".snakemake/tailwise/published/{study}.stamp"),
    localrule: True
    message:
        "publish the reports of {wildcards.study}"
    run:
        pipeline.publish(wildcards.study)


rule list_jobs:
    """List the jobs of each default study, for DVC."""
    localrule: True
    run:
        pipeline.list_jobs("data/jobs")


rule single_report:
    """Refuse to pass an existing report off as up to date."""
    input:
        pipeline.refuse_report,
    output:
        "{kind,results|figures}/{name}",


onstart:
    pipeline.claim_studies()
    lift_rate_limit(workflow)


onerror:
    pipeline.show_errors()
