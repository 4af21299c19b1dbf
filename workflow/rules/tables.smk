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
    conda:
        "../../environment.yml"
    resources:
        machine=1,
    params:
        step=dag.step,
        selection=dag.selection,
    message:
        "merge: {output}"
    shell:
        "{params.step} merge {params.selection} {output} {log}"


rule table:
    input:
        unpack(dag.product_inputs),
    output:
        "results/{name}.csv",
    log:
        "results/logs/table/{name}.log",
    wildcard_constraints:
        name="|".join(TABLES),
    localrule: True
    conda:
        "../../environment.yml"
    resources:
        machine=1,
    params:
        step=dag.step,
    message:
        "table: {output}"
    shell:
        "{params.step} derive {input.recipe} {output} {log}"
