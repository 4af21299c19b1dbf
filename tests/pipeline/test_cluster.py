"""The cluster profiles on a real Slurm: `eval "$(scripts/slurm-local start DIR)"` first."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest

from steadybench.files.bundle import bundle

TABLE = "results/cases.csv"
SLURM = ("--workflow-profile", "slurm", "--slurm-init-seconds-before-status-checks", "2", TABLE)
NOTE_JOB = "open('jobs', 'a').write(os.environ['SLURM_JOB_ID'] + ' ' + os.environ.get('SLURM_JOB_GPUS', '-') + '\\n')"

pytestmark = pytest.mark.skipif(
    os.environ.get("STEADYBENCH_TEST_SLURM") not in ("short", "full"),
    reason="needs a throw-away Slurm and STEADYBENCH_TEST_SLURM=short or full: see docs/reference/development.md",
)
slow = pytest.mark.skipif(
    os.environ.get("STEADYBENCH_TEST_SLURM") != "full", reason="needs STEADYBENCH_TEST_SLURM=full"
)


@pytest.fixture
def cluster(other_project, monkeypatch):
    """In a plainly named folder, because Snakemake's cluster plugins do not quote it."""
    monkeypatch.chdir(other_project.folder)
    del other_project.environment["STEADYBENCH_LOCK"]  # each allocation has its own
    other_project.config["rounds"] = 1
    return other_project


def slurm_jobs(project):
    return dict(line.split() for line in (project.folder / "jobs").read_text().splitlines())


def account(job, field):
    return subprocess.check_output(["sacct", "-XnP", "-j", job, "-o", field], text=True).strip()


def submitted(output):
    """Slurm's numbers for a run's jobs, in order."""
    return re.findall(r"submitted with SLURM jobid (\d+)", output)


def run_decode(cluster, code=0, **config):
    cluster.config |= {"suites": "decode", "decode": {"contexts": 8}, "pacing_budget_s": 0.1, **config}
    return submitted(cluster.run(*SLURM[:-1], "results/decode.csv", code=code))


def shape(rows):
    return [
        {key: row[key] for key in ("case", "device", "status", "rounds", "samples", "hardware")}
        for row in rows
    ]


def test_slurm_runs_devices_in_parallel_groups_short_jobs_and_gives_the_rows_of_a_local_run(cluster):
    cluster.cases("a", file="a.py")
    cluster.cases("b", file="b.py")
    # Each device's job waits for the other's, so the run ends only if they overlap.
    meet = "\nwhile len(set(open('jobs'))) < 2: time.sleep(0.2)"
    cluster.on_setup("a", NOTE_JOB + meet)
    cluster.on_setup("b", NOTE_JOB)
    with_gpu = {"name": "big", "kind": "cpu", "threads": 2, "resources": {"gpu": 1, "partition": "main"}}
    cluster.config |= {"devices": [{"name": "small", "threads": 1}, with_gpu], "timeout_s": 200}
    cluster.run(*SLURM)
    requests = sorted(account(job, "AllocCPUS,AllocTRES") for job in slurm_jobs(cluster))
    assert [(request[0], "gres/gpu=1" in request) for request in requests] == [("1", False), ("2", True)]
    on_slurm = cluster.rows()
    assert [row["status"] for row in on_slurm] == ["ok"] * 4

    shutil.rmtree(cluster.results)
    for name in "ab":
        os.remove(f"{name}.do")
    cluster.environment = dict(os.environ)
    cluster.run(TABLE)
    assert shape(on_slurm) == shape(cluster.rows())


def test_the_generic_profile_submits_through_sbatch_and_survives_a_cancelled_job(cluster):
    cluster.cases(*"abc")
    cluster.on_setup("a", NOTE_JOB)
    hung = cluster.hang_once("b")
    run = cluster.start("--workflow-profile", "cluster-generic", "--latency-wait", "2", TABLE)
    hung()
    subprocess.run(["scancel", *slurm_jobs(cluster)], check=True)
    output = run.communicate()[0]
    assert run.returncode == 0, output
    assert cluster.statuses() == {"a": "ok", "b": "crashed", "c": "ok"}
    (first,) = slurm_jobs(cluster)
    second = re.findall(r"external jobid '(\d+)'", output)[1]
    for field in ("ReqMem", "TimelimitRaw"):
        assert int(account(second, field).rstrip("M")) > int(account(first, field).rstrip("M"))


@slow
def test_a_time_limit_costs_one_point_and_the_next_run_resumes(cluster):
    cluster.cases(*"abc")
    cluster.on_setup("a", NOTE_JOB)
    cluster.hang_once("b")
    cluster.config["devices"] = [{"threads": 1, "resources": {"runtime": 1}}]
    cluster.run(*SLURM)
    assert [account(job, "State") for job in slurm_jobs(cluster)] == ["TIMEOUT"]
    assert (cluster.statuses(), cluster.started()) == ({"a": "ok", "b": "crashed", "c": "ok"}, list("abc"))
    cluster.run(*SLURM)
    assert (set(cluster.statuses().values()), cluster.started()) == ({"ok"}, ["b"])


@slow
@pytest.mark.parametrize("stop", ["scancel", "ctrl-c"])
def test_a_cancelled_slurm_job_keeps_its_finished_points(cluster, stop):
    cluster.cases(*"abc")
    cluster.on_setup("a", NOTE_JOB)
    hung = cluster.hang_once("b")
    run = cluster.start(*SLURM)
    hung()
    if stop == "scancel":
        subprocess.run(["scancel", *slurm_jobs(cluster)], check=True)
    else:
        run.send_signal(signal.SIGINT)
    run.communicate()
    cluster.wait_for(
        lambda: all(account(job, "State").startswith("CANCELLED") for job in slurm_jobs(cluster))
    )
    cluster.run(*SLURM)
    assert (set(cluster.statuses().values()), cluster.started()) == ({"ok"}, list("abbc"))


@slow
def test_as_a_plain_profile_it_still_gets_its_cores_and_a_node_without_the_gpu_fails(cluster):
    cluster.cases("a")
    cluster.on_setup("a", NOTE_JOB)
    cluster.config["devices"] = [
        {"threads": 2, "resources": {"exclusive": True}},
        {"name": "two", "threads": 2},
        "cuda:0",
    ]
    cluster.run("--profile", str(bundle() / "profiles/slurm"), *SLURM[2:])
    assert sorted(account(job, "AllocCPUS") for job in slurm_jobs(cluster)) == ["2", "8"]
    assert [(row["status"], row["threads_variable"]) for row in cluster.rows()] == [
        ("ok", "2"),
        ("ok", "2"),
        ("error", ""),
    ]
    assert "no such NVIDIA GPU" in cluster.rows()[2]["note"]


@slow
def test_a_sweep_of_architectures_is_paced_and_its_loads_ask_for_no_more_than_one_does(cluster):
    base = {"n_heads": 4, "num_blocks": 1, "vocab_size": 64, "dim": 32}
    sweep = {"base": base, "vary": {"attention": ["mha", "gqa"]}}
    loads, _ = run_decode(cluster, architectures=sweep, engines="xla", devices=[{"threads": 1}])
    rows = cluster.rows("decode")
    assert [(row["attention"], row["status"]) for row in rows] == [("mha", "ok"), ("gqa", "ok")]
    assert all(float(row["steady_ms"]) > 0 for row in rows) and rows[1]["relative_to"]
    assert int(account(loads, "ReqCPUS")) <= min(4, len(os.sched_getaffinity(0)))


@slow
def test_a_model_runs_through_its_adapter(cluster):
    (cluster.folder / "weights").mkdir()
    (cluster.folder / "weights/notes.md").touch()
    adapter = (bundle() / "examples/own_model/nano.py").read_text()
    (cluster.folder / "nano.py").write_text(adapter.replace("4, 4, 256", "1, 2, 16"))
    run_decode(cluster, checkpoints=[{"path": "weights", "adapter": "nano.py"}], pacer="none")
    assert [(row["adapter"], row["status"]) for row in cluster.rows("decode")] == [("nano.py", "ok")]


@slow
def test_a_gpus_conversion_and_load_get_its_account_and_qos_but_no_gpu(cluster):
    pytest.importorskip("onnxruntime_genai")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    (cluster.folder / "tiny").mkdir()
    (cluster.folder / "tiny/config.json").write_text(
        json.dumps({"model_type": "llama", "vocab_size": 64, "max_position_embeddings": 64, **sizes})
    )
    devices = [{"name": "cuda:0", "threads": 1, "resources": {"account": "lab", "qos": "high"}}]
    chosen = {"checkpoints": "tiny", "random_weights": True, "engines": "onnxruntime", "dtypes": "float16"}
    *untimed, timed = run_decode(cluster, code=1, **chosen, devices=devices, pacer="none")
    assert {account(job, "Account,QOS") for job in (*untimed, timed)} == {"lab|high"}
    assert ["gres/gpu" in account(job, "ReqTRES") for job in (*untimed, timed)] == [
        *(False for _ in untimed),
        True,
    ]
    assert untimed and list(cluster.results.glob("work/converted/*/*.onnx"))
    (load,) = (json.loads(path.read_text()) for path in cluster.results.glob("records/load/*.json"))
    assert [point["result"]["status"] for point in load["points"]] == ["ok"]
    assert "no such NVIDIA GPU" in cluster.rows("decode")[0]["note"]
