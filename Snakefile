# Checkpoints, sparse ops and kernels in; tables, plots and a report out. See docs/reference/workflow.md.
from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"


rule all:
    default_target: True
    input:
        dag.targets,
    localrule: True


include: "workflow/rules/measure.smk"
include: "workflow/rules/tables.smk"
include: "workflow/rules/plots.smk"


onsuccess:
    dag.close()
