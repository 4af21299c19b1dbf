"""Where a checkpoint's tokenizer is found."""

import json
from pathlib import Path

import pytest
from huggingface_hub.errors import EntryNotFoundError

from steadybench.errors import Unsupported
from steadybench.models.quality.tokenizer_files import TokenizerFinder
from steadybench.models.search import Found
from steadybench.plugin.kinds import Source

COMMIT = "c" * 40
MODEL = Path("models--org--name")


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")


def found(folder, kind="huggingface", config=None, weights="weights"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    return Found(folder, (), Source(kind, Path(config or folder / "config.json"), {}, (folder / weights,)))


class Hub:
    """Keeps a cache in the current folder as the client does."""

    def __init__(self, monkeypatch, *names):
        self.names, self.asked, self.online = names, [], True
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", ".")
        monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", self.head)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", self.download)

    def head(self, url, timeout):
        self.asked.append(url)
        if not self.online:
            raise ConnectionError("no network")

    def download(self, repo, name, revision, cache_dir):
        assert self.online and repo == "org/name"
        touch(path := MODEL / ("snapshots" if name in self.names else ".no_exist") / COMMIT / name)
        (MODEL / "refs").mkdir(exist_ok=True)
        (MODEL / "refs" / "main").write_text(COMMIT)
        if name not in self.names:
            raise EntryNotFoundError(name)
        return str(path)


@pytest.mark.parametrize(
    ("checkpoint", "places"),
    [
        (lambda: found("adapter", "peft", "base/config.json"), ["adapter", "base"]),
        (lambda: found("run/checkpoint-500"), ["run/checkpoint-500", "run"]),
        (lambda: found("export/onnx", "onnx"), ["export/onnx", "export"]),
        (lambda: found("models/one"), ["models/one"]),
    ],
)
def test_the_nearest_tokenizer_is_taken(checkpoint, places):
    touch("models/tokenizer.json", *(f"{place}/tokenizer.json" for place in places))
    for place in places:
        path = Path(place, "tokenizer.json")
        assert TokenizerFinder().find(checkpoint()) == ("huggingface", [path])
        path.unlink()
    with pytest.raises(Unsupported, match="it has no tokenizer"):
        TokenizerFinder().find(checkpoint())


@pytest.mark.parametrize(
    ("names", "kind"), [(["tokenizer.json"], "huggingface"), (["vocab.json", "merges.txt"], "older")]
)
def test_a_cached_model_gets_its_tokenizer_once(monkeypatch, names, kind):
    hub, model = Hub(monkeypatch, *names), found(folder := MODEL / "snapshots" / COMMIT)
    expected = kind, [folder / name for name in names]
    assert TokenizerFinder().find(model) == expected
    hub.asked.clear()
    assert TokenizerFinder().find(model) == expected and not hub.asked


def test_without_a_network_the_hub_is_tried_once(monkeypatch, capsys):
    hub, finder = Hub(monkeypatch), TokenizerFinder()
    hub.online = False
    for commit in "ab":
        with pytest.raises(Unsupported, match="it has no tokenizer"):
            finder.find(found(MODEL / "snapshots" / (commit * 40)))
    assert len(hub.asked) == 1 and "org/name could not be downloaded" in capsys.readouterr().err


def test_a_run_that_names_a_tokenizer_gets_it_from_the_hub(monkeypatch):
    Hub(monkeypatch, "tokenizer.json")
    run = found("run", "dantinox")
    Path("run/tokenizer.json").write_text(json.dumps({"type": "t5", "model_name": "org/name"}))
    kind, (path,) = TokenizerFinder().find(run)
    assert kind == "t5" and path.samefile(MODEL / "snapshots" / COMMIT / "tokenizer.json")
