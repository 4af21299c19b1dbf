"""The suite `quality`, against transformers' own loss."""

import csv
import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from texts import PROSE, described, write_gguf
from tokenizers import Tokenizer

from steadybench.compare.sides import kind_of
from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
from steadybench.measure.devices import Device
from steadybench.models.engines.decoder_engine import DecoderEngine
from steadybench.models.pacer import max_context
from steadybench.models.quality import reference, suite
from steadybench.models.quality.scoring import Scoring
from steadybench.pipeline.assignments import Assignments
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.merge import merge
from steadybench.pipeline.plan import Planner
from steadybench.pipeline.registry import enabled_suites
from steadybench.plugin import Engine, PlanContext
from steadybench.plugin.registry import installed, is_own
from steadybench.runner.code import Code
from steadybench.runner.supervisor import supervise

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
RUNS = Path(__file__).parents[1] / "fixtures" / "runs"
TEXT = "Zoë paid 12 €.\n" + PROSE[:400]


@pytest.fixture(scope="module")
def saved(save_tiny):
    return save_tiny(
        "llama", vocab_size=512, hidden_size=32, num_hidden_layers=1, max_position_embeddings=512
    )


@pytest.fixture
def folder(saved, tmp_path):
    """The tiny model with a tokenizer, beside text.txt."""
    (tmp_path / "text.txt").write_text(TEXT)
    shutil.copytree(saved[1], tmp_path / "tiny")
    (tmp_path / "tiny" / "tokenizer.json").write_text(described("gpt2"))
    return tmp_path / "tiny"


def configured(checkpoint, engine="transformers", dtype="float32", **section):
    given = {"checkpoints": [str(checkpoint)], "engines": [engine], "dtypes": [dtype], "random_weights": True}
    return parse_config(given | {"calibrate": False, "quality": {"text": "text.txt"} | section})


def planned(*what, **section):
    (subject,) = suite.subjects(PlanContext(configured(*what, **section), Path("work")), Device())
    return subject


def scored(*what, **section):
    return Scoring(planned(*what, **section), Device()).cells()


def logs_of(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0, :-1].double().log_softmax(-1)


def nats(model, ids, skipped=0):
    return -float(logs_of(model, ids)[range(len(ids) - 1), ids[1:]][skipped:].sum())


@pytest.mark.parametrize(("kind", "engine"), [("gpt2", "xla"), ("llama", "transformers")])
def test_perplexity_is_that_of_transformers(saved, folder, kind, engine):
    (folder / "tokenizer.json").write_text(described(kind))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    loss, count = saved[0](ids, labels=ids).loss.item(), ids.shape[1] - 1
    size = len(TEXT.encode()) - (kind == "gpt2")  # without a BOS, nothing predicts the Z
    row = scored(folder, engine)
    assert row["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
    assert row["bits_per_byte"] == pytest.approx(loss * count / math.log(2) / size, rel=1e-4)
    assert (row["scored_tokens"], row["scored_bytes"], row["window"], row["note"]) == (count, size, 512, "")
    assert row["kl"] < 1e-8 and row["top1"] == 1 and 0 < row["bits_per_byte_se"] < row["bits_per_byte"]


def test_windows_start_with_bos_and_the_token_before(saved, folder):
    (folder / "tokenizer.json").write_text(described("llama"))
    bos, *ids = Tokenizer.from_str(described("llama")).encode(TEXT).ids
    total = nats(saved[0], [bos, *ids[:49]])
    total += sum(nats(saved[0], [bos, *ids[at - 1 : at + 48]], 1) for at in range(49, len(ids), 48))
    row = scored(folder, "auto", window=50)
    assert row["perplexity"] == pytest.approx(math.exp(total / len(ids)), rel=1e-4)
    assert row["bits_per_byte"] == pytest.approx(total / math.log(2) / len(TEXT.encode()), rel=1e-4)


def test_kl_and_top1_are_against_float32_and_later_jobs_reuse_it(saved, folder, tmp_path, monkeypatch):
    ids = Tokenizer.from_str(described("gpt2")).encode(TEXT).ids
    exact = logs_of(saved[0], ids)

    def blunted(self, tokens):
        yield (exact + torch.arange(512) % 3).float().numpy()[: len(tokens)]

    def refuse(*_):
        raise SkipCase("predicted not to fit in memory")

    def row_with(kept):
        scoring = Scoring(planned(folder), Device())
        while scoring.advance(kept):
            pass
        return scoring.cells()

    monkeypatch.setattr("steadybench.models.engines.hf_transformers.TransformersEngine.scores", blunted)
    own, row = (exact + torch.arange(512) % 3).log_softmax(-1), row_with(tmp_path / "kept")
    assert row["kl"] == pytest.approx(float((exact.exp() * (exact - own)).sum(-1).mean()), rel=1e-4)
    assert row["top1"] == pytest.approx(float((exact.argmax(-1) == own.argmax(-1)).double().mean()))
    assert row["reference_perplexity"] == pytest.approx(math.exp(nats(saved[0], ids) / len(own)), rel=1e-4)

    monkeypatch.setattr(reference, "MAX_KEPT_BYTES", 1000)
    assert row_with(tmp_path / "small") == row and not (tmp_path / "small").exists()
    monkeypatch.setattr("steadybench.models.engines.decoder_engine.require_memory", refuse)
    assert row_with(tmp_path / "kept") == row
    crowded = row_with(None)
    assert crowded["perplexity"] == row["perplexity"] and crowded.keys().isdisjoint({"kl", "top1"})
    assert "no kl or top1" in crowded["note"] and "not to fit in memory" in crowded["note"]


def test_transformers_is_the_reference_where_our_decoder_is_not(save_tiny, folder):
    _, other = save_tiny("bloom", vocab_size=512)
    shutil.copy(folder / "tokenizer.json", other)
    row = scored(other, "transformers", "bfloat16")
    assert 0 < row["kl"] < 0.1 and row["format"] == "bfloat16"


def test_logits_that_are_not_finite_are_wrong(folder, monkeypatch):
    monkeypatch.setattr(DecoderEngine, "scores", lambda _, ids: [np.full((len(ids), 512), np.nan)])
    with pytest.raises(WrongOutput, match="not all finite"):
        scored(folder, "xla")
    monkeypatch.delattr(DecoderEngine, "scores")
    with pytest.raises(SkipCase, match="xla cannot score a text"):
        scored(folder, "xla")


def test_what_cannot_be_scored_says_what_to_do(save_tiny, folder):
    _, small = save_tiny("llama")
    assert "Put the model's tokenizer.json" in planned(small).points[0].outcome[1]
    shutil.copy(folder / "tokenizer.json", small)
    with pytest.raises(BenchmarkError, match="has the id 399, but the model's vocabulary has only 53"):
        scored(small)
    Path("text.txt").write_text("a")
    with pytest.raises(SkipCase, match="too short"):
        scored(folder, "xla")
    (folder / "model.safetensors").unlink()
    assert planned(folder).points[0].outcome == ("skipped", suite.RANDOM)
    with pytest.raises(BenchmarkError, match=r"`quality\.text`: nowhere\.txt does not exist"):
        planned(folder, text="nowhere.txt")
    with pytest.raises(BenchmarkError, match="one of the suites"):
        kind_of("quality")


def test_older_tokenizer_files_are_read_through_transformers(folder):
    expected = scored(folder)["perplexity"]
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    names = {
        "tokenizer_class": "GPT2Tokenizer",
        **dict.fromkeys(["unk_token", "bos_token", "eos_token"], "<s>"),
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    assert scored(folder)["perplexity"] == expected


def test_a_gguf_file_brings_its_tokenizer_and_is_compared_with_a_reference(saved, folder, tmp_path):
    pytest.importorskip("llama_cpp")
    write_gguf(path := tmp_path / "tiny.gguf", described("gpt2"), saved[0])
    alone, compared = planned(path, "llama.cpp"), planned(path, "llama.cpp", reference=str(folder))
    assert "set `quality.reference`" in alone.columns["note"] and compared.columns["reference"] == "tiny"
    own, row = (Scoring(each, Device()).cells() for each in (alone, compared))
    assert "kl" not in own and own["perplexity"] == row["perplexity"]
    assert row["perplexity"] == pytest.approx(row["reference_perplexity"], rel=1e-3) and row["kl"] < 1e-4
    assert row["scored_bytes"] == len(TEXT.encode()) - 1
    assert row["perplexity"] > 512 and "no better than chance" in row["note"] and max_context(alone) == 512

    (folder / "tokenizer.json").write_text(described("llama"))
    other = scored(path, "llama.cpp", reference=str(folder))
    assert "kl" not in other and "gives other tokens" in other["note"]
    with pytest.raises(BenchmarkError, match=r"`quality\.reference`: .* has no float32 weights"):
        planned(path, "llama.cpp", reference=str(path))


def test_a_dantinox_run_is_scored_with_its_characters(tmp_path, monkeypatch):
    run = Path(shutil.copytree(RUNS / "v010_gqa_window", tmp_path / "run"))
    golden = np.load(run / "expected.npz")
    ids, logits = golden["tokens"][0], torch.tensor(golden["logits"][0])
    letters = [chr(0x3B1 + number) for number in range(logits.shape[1])]
    vocabulary = {letter: number for number, letter in enumerate(letters)}
    (run / "tokenizer.json").write_text(json.dumps({"type": "char", "vocab": vocabulary}))
    Path("text.txt").write_text("".join(letters[number] for number in ids) + "?")
    loss = torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(ids[1:]).long()).item()
    row = scored(run, "xla")
    assert row["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
    assert row["bits_per_byte"] == pytest.approx(loss / math.log(2) / 2, rel=1e-4)
    assert "leaves out 1 of 49 bytes" in row["note"]

    Path("text.txt").write_text("None of these letters.")
    with pytest.raises(SkipCase, match="no tokens for 100%"):
        scored(run, "xla")
    lost = Path(shutil.copytree(RUNS / "v010_tied_lost_head", tmp_path / "lost"))
    (lost / "tokenizer.json").write_text(json.dumps({"type": "char", "vocab": {letters[0]: 0}}))
    Path("text.txt").write_text(letters[0] * 9)
    monkeypatch.setattr("steadybench.models.readers.dantinox.replay_head", lambda *_: None)
    with pytest.raises(SkipCase, match="seed 7 does not rebuild it"):
        scored(lost, "xla")


def test_the_text_the_window_and_the_tokenizer_are_in_its_key_alone(folder, tmp_path):
    shared = {}

    def keys(**section):
        asked = Assignments(configured(folder, **section), tmp_path / "results")
        asked.keys = shared.setdefault("keys", asked.keys)  # which hashes the code once
        return [each.keys for each in asked.of("quality")], [each.keys for each in asked.of("decode")]

    found = [keys()]
    Path("same.txt").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-16"))
    assert keys(max_loss=1) == keys(text="same.txt") == found[0]
    found += [keys(window=64), keys(text=None)]
    (folder / "tokenizer.json").write_text(described("llama"))
    found.append(keys())
    assert len({str(own) for own, _ in found}) == 4 and len({str(timed) for _, timed in found}) == 1
    assert "quality" in enabled_suites(configured(folder)) and "quality" not in enabled_suites(
        parse_config({})
    )


def test_no_key_holds_the_code_that_finds_checkpoints_or_parses_their_settings(folder):
    subject, hashes = planned(folder), PlanContext({}, Path("work")).hashes
    builders = [each.builder for each in installed(Engine).working.values() if is_own(each.builder)]
    files = Code(hashes)._files([subject.builder, subject.method, *builders], timed=True)["steadybench"]
    assert {path.stem for path in files} & {"scoring", "engine_choices", "search"} == {"scoring"}


def test_the_workflow_scores_once_whatever_the_timeout(saved, folder, tmp_path):
    config, results = configured(folder, "xla", text=None) | {"timeout_s": 1e-3}, tmp_path / "results"
    plan = Planner(config, results).plan("quality")
    for job in plan.jobs:
        supervise(job if job.subject.suite == "quality" else replace(job, timeout_s=600), results)
    merge(plan.manifest, results)
    (row,) = csv.DictReader((results / "quality.csv").read_text().splitlines())
    assert (row["status"], row["text"], row["format"], row["top1"]) == ("ok", "built-in", "float32", "1")
    assert int(row["scored_bytes"]) == len(PROSE) - 1 and "median_ms" not in row
    assert not Planner(config, results).plan("quality").jobs
