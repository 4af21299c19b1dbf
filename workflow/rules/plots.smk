rule plot:
    input:
        unpack(dag.product_inputs),
    output:
        report("results/{name}.{format}", category="Plots"),
    log:
        "results/logs/plot/{name}.{format}.log",
    wildcard_constraints:
        name="|".join(PLOTS),
        format="|".join(PLOT_FORMATS),
    localrule: True
    conda:
        "../../environment.yml"
    resources:
        machine=1,
    params:
        step=dag.step,
    message:
        "plot: {output}"
    shell:
        "{params.step} derive {input.recipe} {output} {log}"


rule page:
    input:
        unpack(dag.report_inputs),
    output:
        "results/report.html",
    log:
        "results/logs/page.log",
    localrule: True
    conda:
        "../../environment.yml"
    resources:
        machine=1,
    params:
        step=dag.step,
    message:
        "report: {output}"
    shell:
        "{params.step} derive {input.recipe} {output} {log}"
