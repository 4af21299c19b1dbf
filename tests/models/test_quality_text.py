"""From a file to windows of tokens, and from logits to figures."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from texts import PROSE, described, write_gguf
from tokenizers import Tokenizer

from steadybench.errors import BenchmarkError, WrongOutput
from steadybench.models.quality import figures, text, windows
from steadybench.models.quality.encoders import Characters, Fast, open_encoder
from steadybench.models.quality.windows import Counted, stream

ODD = "Zoë paid 12,345 € for 日本語 🙂.\n\n\t  <s> is no token, nor is </s>. "
MIXED = PROSE[:5000] + ODD * 100 + PROSE[5000:]


def cut(whole, size):
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def read(path):
    found = text.text_survey(path)
    return "".join(text.pieces(path, found["encoding"])), found


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_text_is_the_same_however_it_was_saved(tmp_path, monkeypatch, encoding, ending):
    monkeypatch.setattr(text, "PIECE_BYTES", 7)
    plain = "A café by the harbour,\nwhere Zoë pays in € for her tea.\n" * 5
    (tmp_path / "plain").write_text(plain)
    (tmp_path / "saved").write_bytes(plain.replace("\n", ending).encode(encoding))
    got, found = read(tmp_path / "saved")
    assert got == plain
    assert (found["hash"], found["bytes"]) == (read(tmp_path / "plain")[1]["hash"], len(plain.encode()))


def test_a_file_that_was_cut_inside_a_character_loses_only_that(tmp_path):
    (tmp_path / "cut").write_bytes("日本語".encode()[:-1])
    assert read(tmp_path / "cut")[0] == "日本"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no text"),
        (b"\xef\xbb\xbf \r\n", "holds no text"),
        (b"%PDF-1.7 and more", "not a plain text file"),
        ("no mark".encode("utf-16-le"), "not a plain text file"),
        ("Это текст на русском языке.".encode("cp1251"), "not plain text in UTF-8"),
        (MIXED.encode() + b"\xff and more", "not plain text in UTF-8"),
    ],
    ids=range(6),
)
def test_what_is_no_text_is_refused(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(BenchmarkError, match=f"file: {cause}"):
        text.text_survey(tmp_path / "file")


@pytest.mark.parametrize("kind", ["gpt2", "llama", "dantinox", "words"])
@pytest.mark.parametrize("size", [997, 5000])
def test_a_text_in_pieces_gets_the_tokens_of_the_whole(kind, size):
    whole = Tokenizer.from_str(described(kind))
    whole.encode_special_tokens = True
    encoder = Fast(described(kind))
    tokens = list(stream(encoder, cut(MIXED, size)))
    assert encoder.prefix + [token.id for token in tokens] == whole.encode(MIXED).ids
    assert tokens == list(stream(encoder, [MIXED]))
    assert not {1, 2} & {token.id for token in tokens}
    assert encoder.changes_text == (kind == "words")


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@given(
    st.lists(st.sampled_from([*"ab 1\n▁é日🙂", "the", "<s>", "e" * 40, " " * 30]), max_size=60),
    st.integers(1, 50),
)
def test_each_byte_is_counted_once_wherever_the_seams_fall(kind, parts, size):
    whole, encoder = "".join(parts), Fast(described(kind))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "MARGIN", 4)
        tokens = list(stream(encoder, cut(whole, size)))
    assert sum(token.bytes for token in tokens) == len(whole.encode())
    assert all(token.known for token in tokens)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_gguf_tokenizer_counts_each_byte_once(tmp_path, kind):
    pytest.importorskip("llama_cpp")
    write_gguf(path := tmp_path / "vocabulary.gguf", described(kind))
    encoder, whole = open_encoder("gguf", [str(path)]), MIXED + "a ▁ b▁c" + ODD
    tokens = list(stream(encoder, cut(whole, 997)))
    assert [token.id for token in tokens] == [token.id for token in encoder.encode(whole)]
    assert sum(token.bytes for token in tokens if token.known) == len(whole.encode())
    assert encoder.prefix == Fast(described(kind)).prefix and not {1, 2} & {token.id for token in tokens}


def test_only_a_piece_of_a_long_text_is_held():
    encoder, lengths = Characters({"a": 0}), []
    encode = encoder.encode
    encoder.encode = lambda piece: lengths.append(len(piece)) or encode(piece)
    assert sum(token.bytes for token in stream(encoder, ["a" * 1000] * 30 + ["?" * 1000] * 30)) == 30_000
    assert max(lengths) < 8 * windows.MARGIN


@pytest.mark.parametrize(
    ("encoder", "whole", "counted"),
    [
        (lambda: Characters({"é": 0, "a": 1}), "aé?a", "aéa"),
        (lambda: Fast(described("dantinox")), "the 日本 ferry! to", "the  ferry to"),
        (lambda: Fast(described("words")), "the zebra   is a.", "the is a."),
    ],
)
def test_bytes_without_a_token_are_not_counted(encoder, whole, counted):
    tokens = stream(encoder(), [whole])
    assert sum(token.bytes for token in tokens if token.known) == len(counted.encode())


def test_a_saved_tokenizers_truncation_and_closing_token_are_left_out():
    from tokenizers.processors import TemplateProcessing

    tokenizer = Tokenizer.from_str(described("gpt2"))
    plain = tokenizer.encode(PROSE).ids
    tokenizer.post_processor = TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer.enable_truncation(16)
    tokenizer.enable_padding(length=20, direction="left")
    tokenizer.model.dropout = 0.5
    encoder = Fast(tokenizer.to_str())
    assert (encoder.prefix, [token.id for token in encoder.encode(PROSE)]) == ([1], plain)


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        *(("huggingface", each) for each in ("", "[]", '{"model": {}}', "version https://git-lfs")),
        *(("dantinox", json.dumps({"type": each, "vocab": {}})) for each in ("char", "bpe", "word")),
    ],
)
def test_a_damaged_tokenizer_is_named(tmp_path, kind, content):
    (path := tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(BenchmarkError, match=r"tokenizer\.json: not a usable tokenizer"):
        open_encoder(kind, [str(path)])


@given(st.integers(0, 40), st.integers(4, 12), st.sampled_from([[], [-1], [-1, -2]]))
def test_windows_predict_each_token_once(count, length, prefix):
    tokens = (Counted(number, number, True) for number in range(count))
    found = list(windows.windows(tokens, prefix, length))
    predicted = [each for window in found for each in window.tokens[-len(window.bytes) :]]
    assert predicted == [each for window in found for each in window.bytes] == list(range(not prefix, count))
    for window in found:
        own = window.tokens[len(prefix) :]
        assert len(window.bytes) < len(window.tokens) <= length
        assert list(window.tokens[: len(prefix)]) == prefix and (np.diff(own) == 1).all()


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(0, 2), st.integers(1, 7))
def test_logits_are_cut_anew_even_if_the_engine_reuses_its_buffer(sizes, skipped, rows):
    sizes = [3, *sizes]

    def pieces():
        buffer = np.empty((9, 1), np.float32)
        for done, size in zip(np.cumsum([0, *sizes]), sizes, strict=False):
            buffer[:size, 0] = done + np.arange(size)
            yield buffer[:size]

    found = list(figures.rows_of(pieces(), skipped, sum(sizes) - skipped, rows))
    assert np.concatenate(found).ravel().tolist() == list(range(skipped, sum(sizes)))
    assert {len(each) for each in found[:-1]} <= {rows}
    for miscounted in (-1, 1):
        with pytest.raises(WrongOutput, match="positions"):
            list(figures.rows_of(pieces(), skipped, sum(sizes) - skipped + miscounted, rows))


def test_the_standard_error_allows_for_tokens_that_go_together():
    random, values, errors = np.random.default_rng(0), [], []
    for _ in range(200):
        ratio, sizes = figures.Ratio(), random.integers(1, 8, 5000)
        losses = np.repeat(random.normal(3, 1, 500), 10) + sizes
        for part in np.array_split(np.arange(5000), 7):
            ratio.add(losses[part], sizes[part])
        assert ratio.value == pytest.approx(losses.sum() / sizes.sum())
        values, errors = [*values, ratio.value], [*errors, ratio.error]
    assert np.mean(errors) == pytest.approx(np.std(values), rel=0.15)
    (short := figures.Ratio()).add(np.ones(40))
    assert short.error is None


def test_kl_runs_from_the_reference_to_the_engine_and_ignores_padding():
    reference, own = np.log([[0.5, 0.5]]), np.log([[0.9, 0.1]])
    expected = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    assert figures.divergences(reference, own) == pytest.approx(expected)
    assert figures.divergences(np.log([[0.49, 0.49, 0.02]]), own) == pytest.approx(expected)
