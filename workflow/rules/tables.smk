rule merge:
    input:
        dag.merge_inputs,
    output:
        "results/{suite}.csv",
    log:
        "results/logs/merge/{suite}.log",
    wildcard_constraints:
        suite="|".join(SUITES),
    localrule: True
    resources:
        machine=1,
    params:
        step=dag.step,
        plan=lambda wildcards: f"results/work/{wildcards.suite}.plan.json",
    message:
        "merge: {output}"
    shell:
        "{params.step} merge {params.plan} {output} {log}"


rule table:
    input:
        dag.inputs_of("results/{name}.csv"),
    output:
        "results/{name}.csv",
    log:
        "results/logs/table/{name}.log",
    wildcard_constraints:
        name="|".join(TABLES),
    localrule: True
    resources:
        machine=1,
    params:
        step=dag.step,
        recipe=dag.recipe,
    message:
        "table: {output}"
    shell:
        "{params.step} derive {params.recipe} {output} {log}"
