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


# The config's `tables` and `plots`. Their folders keep any name apart from our own files.
rule tables_and_plots:
    input:
        dag.inputs_of("results/{kind}/{name}.{format}"),
    output:
        "results/{kind}/{name}.{format}",
    log:
        "results/logs/{kind}/{name}.{format}.log",
    wildcard_constraints:
        kind="tables|plots",
        name=r"[\w-]+",
        format=r"[A-Za-z]+",
    localrule: True
    resources:
        machine=1,
    params:
        step=dag.step,
        recipe=dag.recipe,
    message:
        "custom: {output}"
    shell:
        "{params.step} custom {params.recipe} {output} {log}"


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
