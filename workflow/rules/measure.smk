# The rules convert and load, and one for each suite: prefill, decode, batch, quality, sparse, matmul, ...
# A job's real product is its record under results/records/, or its folder under results/work/converted/.
for suite in (CONVERT, LOAD, *SUITES):

    rule:
        name:
            suite
        input:
            dag.measured_files,
            dag.earlier_jobs,
        output:
            marker(suite, "{job}"),
        log:
            f"results/logs/{suite}/{{job}}.log",
        wildcard_constraints:
            job=r"[\w-]+",
        priority: dag.priority
        retries: ATTEMPTS - 1
        group:
            dag.group
        resources:
            **dag.resources(),
            machine=dag.machine_share,
            attempt=dag.attempt,
        params:
            step=dag.step,
            action="convert" if suite == CONVERT else "measure",
            title=dag.title,
        message:
            "{params.title}"
        shell:
            "{params.step} {params.action} {wildcards.job} {output} {log} --attempt {resources.attempt}"
