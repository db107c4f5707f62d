"""What corpora larger than memory need, with the sizes shrunk."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support import build, byte_tokenizer, corpus_of, prose, python
from tfx_jax.data import files, store, text
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.plan import Rows
from tfx_jax.data.shards import Shards
from tfx_jax.data.store import tokenize
from tfx_jax.errors import UserError


def test_shards_slice_as_one_array_does():
    whole = np.arange(12)
    shards = Shards(np.split(whole, [0, 3, 3, 4, 9]))
    assert all(shards[a:b].tolist() == whole[a:b].tolist() for a in range(13) for b in range(a, 15))


def test_a_file_left_on_disk_and_stored_in_shards_gives_the_same_tokens(tmp_path, monkeypatch):
    content, tokenizer = f"é {prose(0, 300)}", byte_tokenizer()
    (tmp_path / "long.txt").write_text(content, encoding="utf-8")
    for module, name, value in [(text, "_BLOCK", 500), (text, "_PIECE", 40), (store, "_TOKENS_IN_SHARD", 900)]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(store, "_CHARACTERS_AT_ONCE", 300)
    kept, held_out = (
        tokenize(Corpus(str(tmp_path / "long.txt"), "text", part=part, holdout=0.25), tokenizer, boundaries=True)
        for part in ("kept", "held out")
    )
    cut = int(0.75 * len(content))
    assert len(kept.tokens.arrays) > 3 and len(kept.starts_word) == len(kept.tokens)
    assert (tokenizer.decode(kept[0]), tokenizer.decode(held_out[0])) == (content[:cut], content[cut:])
    assert len(kept.sentence_starts) == 1 + content[:cut].count(". ")


def test_an_interrupted_build_leaves_nothing_behind_that_is_used(tmp_path, monkeypatch):
    corpus, tokenizer, groups = corpus_of(tmp_path, [str(tmp_path), "b"]), byte_tokenizer(), store._groups

    def interrupted(*arguments):
        yield from [*groups(*arguments)] * 3
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "_groups", interrupted)
        tokenize(corpus, tokenizer)
    assert [tokenizer.decode(tokenize(corpus, tokenizer)[i]) for i in (0, 1)] == [str(tmp_path), "b"]
    assert len(tokenize(corpus, tokenizer)) == 2


def test_nanogpts_and_llm_cs_token_files_load_as_they_are(tmp_path):
    tokens, objective = np.arange(200, dtype=np.uint16), build()
    (tmp_path / "a.bin").write_bytes(tokens[:70].tobytes())
    header = np.pad(np.array([20240520, 1, 130], np.int32), (0, 253)).tobytes()
    (tmp_path / "b.bin").write_bytes(header + tokens[70:].tobytes())
    for part, expected in {"kept": tokens[:180], "held out": tokens[180:]}.items():
        rows = Rows(objective.prepare(Corpus(str(tmp_path), "text", part=part, holdout=0.1)))
        assert [t for row in range(len(rows)) for t in rows.make(row)[0].targets["next"][1]] == expected.tolist()

    for content, message in {header + bytes(10): "promises 130 tokens", bytes([0, 9]): "has the id 2304"}.items():
        (tmp_path / "b.bin").write_bytes(content)
        with pytest.raises(UserError, match=rf"b\.bin: .*{message}"):
            objective.prepare(Corpus(str(tmp_path), "text"))


def test_a_record_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LONGEST_RECORD", 100)
    with pytest.raises(UserError, match=r"texts\.jsonl:2: is over the limit"):
        list(corpus_of(tmp_path, ["short", "long" * 30]))


def test_two_processes_that_want_one_store_build_it_once(tmp_path):
    spec = corpus_of(tmp_path, [f"{tmp_path} {prose(seed, 200)}" for seed in range(100)]).spec
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: python("-m", "tests.data.large_test", spec), range(2)))
    assert results[0].stdout == results[1].stdout == f"{tokenize(Corpus(spec, 'text'), byte_tokenizer())[99].sum()}\n"
    assert sum("Tokenizing" in result.stderr for result in results) == 1


if __name__ == "__main__":
    corpus = Corpus(sys.argv[1], "text")
    Path(f"{corpus.spec}.{os.getpid()}").touch()
    while len(list(Path(corpus.spec).parent.iterdir())) < 3:  # Until both are ready.
        time.sleep(0.001)
    print(tokenize(corpus, byte_tokenizer())[99].sum())
