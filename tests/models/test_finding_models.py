"""Whatever looks like a model gets a row, and a config means what its writer meant."""

import json
import os
import random
from pathlib import Path

import pytest
import yaml
from made_runs import FIXTURES, copy_run
from test_model_planning import in_empty_folder, names, plan  # noqa: F401

from steadybench import BenchmarkError
from steadybench.models import run_keys
from steadybench.models.configs import read_run_config
from steadybench.models.source import inspect_folder
from steadybench.models.target import TARGET

LLAMA = '{"model_type": "llama"}'
SMALL = "dim: 32\nn_heads: 4\nvocab_size: 50\n"


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def model(folder, weights="w", **files):
    write({f"{folder}/config.json": LLAMA, f"{folder}/model.safetensors": weights})
    write({f"{folder}/{name}.json": content for name, content in files.items()})


def rows(**config):
    """By name: (status, note, cells)."""
    return {
        each.columns["checkpoint"]: (
            *(each.points[0].outcome or ("ok", each.columns.get("note", ""))),
            each.columns,
        )
        for each in plan(**config)
    }


def test_everything_that_looks_like_a_model_has_a_row(capsys):
    model("runs/base")
    copy_run("v010_mha", "runs/sweep/lr1/seed0")
    write(dict.fromkeys(["runs/a.ggml", "runs/b.PT", "runs/c.safetensors", "runs/ort/model.ort"], ""))
    write(dict.fromkeys(["runs/lightning/v0/epoch=1.ckpt", "runs/lightning/v0/epoch=2.ckpt"], ""))
    write(dict.fromkeys(["runs/base/optimizer.pt", "runs/base/original/all.pth", "runs/data/train.bin"], ""))
    for link, target in {
        "gone": "nowhere",
        "gone.pt": "nowhere",
        "old.log": "nowhere",
        "sweep/up": "../..",
        "self": "self",
    }.items():
        os.symlink(target, f"runs/{link}")
    found = rows()
    causes = {"a.ggml": ".gguf", "b.PT": "pickle", "c.safetensors": "config.json", "ort": ".onnx"}
    causes |= {
        "lightning/v0": "epoch=1.ckpt, epoch=2.ckpt",
        "gone.pt": "link to nowhere",
    }
    said = capsys.readouterr().err
    assert "gone: a link to nowhere" in said and "link to self" in said and "old.log" not in said
    assert set(found) == {"base", "sweep/lr1/seed0", *causes}
    assert all(found[name][0] == "skipped" and cause in found[name][1] for name, cause in causes.items())
    assert found["base"][:2] == found["sweep/lr1/seed0"][:2] == ("ok", "")
    assert set(names(["runs/*"])) >= {"a.ggml", "gone.pt", "base"} and names(["runs/a.ggml"]) == ["a.ggml"]
    with pytest.raises(BenchmarkError, match="is not read"):
        TARGET.configure({}, "runs/ort")
    assert TARGET.matches("runs/a.ggml") and not TARGET.matches("bench.py")


def test_what_trainers_and_loggers_leave_has_no_row():
    copy_run("v010_mha", "runs/a")
    for place in ("runs", "runs/a"):
        copy_run("v010_mha", f"{place}/wandb/run-1/files")
        write({f"{place}/logs/a/config.yaml": SMALL, f"{place}/tb/a/plugins/profile/host.xplane.pb": ""})
        write({f"{place}/{name}": "" for name in ("logs/curve.pkl", "val_losses.pt", "data/train_ids.bin")})
    write(
        {"runs/a/best/model_weights.msgpack": "", "runs/a/onnx/config.json": LLAMA, "runs/a/onnx/m.onnx": ""}
    )
    write({"runs/logs/test.ggml": "", "runs/old/params.pkl": ""})
    assert names() == ["a", "logs", "old"]


def test_what_is_found_besides_changes_no_name_and_no_choice():
    model("a/best")
    model("a/best/checkpoint-1")
    write({"b/best/model.pt": ""})
    assert names(["a", "b"]) == ["best", "best/checkpoint-1", "b/best"]
    assert TARGET.configure({}, "a")["checkpoints"] == [os.path.abspath("a/best")]


def test_a_search_that_stops_says_so(monkeypatch, capsys):
    monkeypatch.setattr("steadybench.models.search.MAX_ENTRIES", 2)
    model("runs/near")
    model("runs/far/away")
    assert names() == ["near"] and "stopped after 2 files" in capsys.readouterr().err


def test_each_checkpoint_of_a_trainer_has_its_own_name_and_loss():
    def state(step):
        losses = {500: 2.5, 1000: 2.0, 1500: 2.25}
        history = [{"step": at, "eval_loss": loss} for at, loss in losses.items() if at <= step]
        history.append({"step": step, "loss": 9.0})
        return {"global_step": step, "log_history": history, "best_model_checkpoint": "x/checkpoint-1000"}

    for step in (500, 1000, 1700):
        model(f"runs/tuned/checkpoint-{step}", str(step), trainer_state=state(step))
    model("runs/tuned", "1000", trainer_state=state(1700))
    model("runs/nan/checkpoint-500", trainer_state={"log_history": [{"eval_loss": float("nan")}]})
    found = rows()
    assert [(name, cells.get("val_loss")) for name, (_, _, cells) in found.items()] == [
        ("nan/checkpoint-500", None),
        ("tuned", 2.0),
        ("tuned/checkpoint-500", 2.5),
        ("tuned/checkpoint-1000", 2.0),
        ("tuned/checkpoint-1700", 2.25),
    ]
    assert [name for name, row in found.items() if row[1]] == ["nan/checkpoint-500", "tuned/checkpoint-1700"]
    assert names(["runs/tuned"]) == ["tuned"] and names(["runs/tuned/checkpoint-500"]) == ["checkpoint-500"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors"], None),
        (["weights.safetensors"], None),
        (
            ["m-00001-of-00003.safetensors", "m-00003-of-00003.safetensors"],
            "m-00002-of-00003.safetensors: this",
        ),
        (["a.safetensors", "b.safetensors"], "several sets"),
        (["model.h5"], "model.h5: this format"),
    ],
)
def test_weights_under_other_names_are_read_or_named(files, expected):
    write({"runs/m/config.json": LLAMA} | {f"runs/m/{name}": "" for name in files})
    for random_weights in (False, True):
        _, note, cells = rows(random_weights=random_weights)["m"]
        assert expected in note if expected else (note, cells["weights"]) == ("", "trained")
    assert expected or [path.name for path in inspect_folder(Path("runs/m")).weight_files] == files


def test_a_trainers_own_yaml_does_not_hide_the_model():
    model("runs/m")
    write({"runs/m/config.yaml": yaml.dump({"output_dir": Path("m")})})
    assert rows()["m"][:2] == ("ok", "")


def test_an_odd_config_costs_at_most_its_own_rows():
    model("runs/good")
    write(
        {
            "runs/aliases/config.yaml": f'{SMALL}notes: [&a "{"x" * 3000}"{",*a" * 3000}]',
            "runs/hex/config.yaml": f"{SMALL}hash: 0x{'f' * 5000}",
            "runs/deep/config.json": f'{{"model_type": "gpt2", "x": {"[" * 600}{"]" * 600}}}',
            "runs/half/config.json": '{"model_type": "gpt2", "x": "\\ud800"}',
        }
    )
    os.makedirs("runs/pipe")
    for pipe in ("runs/pipe/config.yaml", "runs/good/trainer_state.json"):
        os.mkfifo(pipe)
    found = rows(random_weights=True)
    assert found["good"][0] == found["half"][0] == "ok"
    assert "32 levels" in found["deep"][1] and "not a file" in found["pipe"][1]
    for subject in plan(random_weights=True):
        assert len(json.dumps([subject.source, subject.identity], ensure_ascii=False).encode()) < 5000


@pytest.mark.parametrize(
    ("more", "status", "words"),
    [
        (
            "num_layers: 2\nnum_kv_heads: 1\nn_expert: 8",
            "error",
            ["`num_blocks`?", "`kv_heads`?", "`n_experts`?"],
        ),
        ("max_seq_len: 64", "error", ["`max_context`?"]),
        ("intermediate_size: 64", "error", ["`expansion`?"]),
        ("use_moe: true\ntop_k: 1", "error", ["`top_k_mlp`?"]),
        ("training: {lr: 0.1}", "error", ["would not read `dim`"]),
        ("max_context: 1.000", "error", ["plain digits"]),
        ("top_k: 50\ntop_p: 0.9\nhidden_size: 32", "ok", ["not know `top_p`, `hidden_size`"]),
        ("n_experts: 8", "ok", ["no effect without `use_moe"]),
        (
            "author: me\nmode: x\nnum_workers: 2\nlearning_rate: 1",
            "ok",
            ["not know `author`, `mode`, `num_w"],
        ),
    ],
)
def test_a_key_that_nothing_reads_is_named_or_refused(more, status, words):
    write({"runs/m/config.yaml": SMALL + more})
    found, note, _ = rows(random_weights=True)["m"]
    assert found == status and all(word in note for word in words)


def test_a_leading_zero_never_changes_a_size():
    write({"runs/m/config.yaml": f"{SMALL}num_blocks: 024"})
    (subject,) = plan(random_weights=True)
    assert subject.points[0].outcome is None and subject.identity["config"]["num_blocks"] == 24


def test_what_dantinox_wrote_and_the_demos_get_no_note():
    assert {row[:2] for row in rows().values()} == {("ok", "")}
    for path in FIXTURES.glob("*/config.yaml"):
        assert run_keys.review(path, read_run_config(path)) == []


def test_any_slip_in_a_size_is_refused():
    generator = random.Random(0)
    for key in ["dim", "n_heads", "kv_heads", "num_blocks", "max_context", "expansion", "n_experts"] * 8:
        at = generator.randrange(key.find("_") + 1, len(key) - 1)
        before, a, b, after = key[:at], key[at], key[at + 1], key[at + 2 :]
        typo = before + generator.choice([a + a + b, b + a, "z" + b]) + after
        write({"runs/m/config.yaml": f"vocab_size: 9\n{typo}: 2"})
        assert f"`{typo}` (did you mean" in rows(random_weights=True)["m"][1]
