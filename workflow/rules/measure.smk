# One rule for loading and one for each suite: load, prefill, decode, batch, sparse, matmul, ...
# A job's real product is its record under results/records/.
for suite in (LOAD, *SUITES):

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
            title=dag.title,
        message:
            "{params.title}"
        shell:
            "{params.step} measure {wildcards.job} {output} {log} --attempt {resources.attempt}"
