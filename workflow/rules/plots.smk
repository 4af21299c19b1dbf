rule plot:
    input:
        dag.inputs_of("results/{name}.{format}"),
    output:
        report("results/{name}.{format}", category="Plots"),
    log:
        "results/logs/plot/{name}.{format}.log",
    wildcard_constraints:
        name="|".join(PLOTS),
        format="|".join(PLOT_FORMATS),
    localrule: True
    resources:
        machine=1,
    params:
        step=dag.step,
        recipe=dag.recipe,
    message:
        "plot: {output}"
    shell:
        "{params.step} derive {params.recipe} {output} {log}"


rule page:
    input:
        dag.inputs_of("results/report.html"),
    output:
        "results/report.html",
    log:
        "results/logs/page.log",
    localrule: True
    resources:
        machine=1,
    params:
        step=dag.step,
        recipe=dag.recipe,
    message:
        "report: {output}"
    shell:
        "{params.step} derive {params.recipe} {output} {log}"
