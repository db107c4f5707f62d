import os
from unittest import mock

import pytest
import tokenizers

from tests.support import build, byte_tokenizer, corpus_of, prose
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.files import Record
from tfx_jax.data.store import tokenize
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.data.tokenizer_training import Needs, make_tokenizer

AWKWARD = "  naïve  café\t😀 北京。\n\n  end <mask> </s> [SEP] <extra_id_0> <0xE4> "
TEXTS = [prose(seed, 50) + " 天下大势，分久必合。" for seed in range(20)]
ALL = Needs(opening=True, mask=True, sentinels=3)


@pytest.mark.parametrize("spec", ["bytes", "chars", "bpe:300", "unigram:300"])
def test_any_text_survives_and_special_tokens_in_it_stay_text(spec, tmp_path):
    tokenizer = make_tokenizer(spec, [corpus_of(tmp_path, TEXTS)], ALL)
    ids = tokenizer.encode(AWKWARD)
    assert tokenizer.decode(ids) == AWKWARD and not tokenizer.is_special[ids].any()
    assert {tokenizer.mask, tokenizer.sentinels[0]} < set(tokenizer.encode(AWKWARD, specials=True))


def test_wordpiece_cuts_chinese_into_characters_and_frames_as_bert_does(tmp_path):
    tokenizer = make_tokenizer("wordpiece:400", [corpus_of(tmp_path, TEXTS)], ALL, lowercase=True)
    framed = tokenizer.frame(tokenizer.encode("The cats"), tokenizer.encode("天下"))
    assert " ".join(map(tokenizer.backend.id_to_token, framed.tokens)) == "[CLS] the cat ##s [SEP] 天 下 [SEP]"
    assert framed.type_ids.tolist() == [0] * 5 + [1] * 3 and framed.starts == [1, 5]


@pytest.mark.parametrize("spec", ["bpe:500", "wordpiece:500", "unigram:500"])
def test_training_twice_gives_the_same_tokenizer(spec, tmp_path, monkeypatch):
    corpus, results = Corpus("builtin:python-docs", "text", limit=12), []
    for cache in "ab":
        monkeypatch.setenv("TFX_JAX_CACHE", str(tmp_path / cache))
        results.append(make_tokenizer(spec, [corpus], Needs()).json)
    assert results[0] == results[1]


@pytest.mark.parametrize("spec", ["bpe:300", "unigram:300", "wordpiece:300"])
def test_a_long_document_is_stored_with_the_tokens_it_has_whole(spec, tmp_path):
    text = "\n\n  ".join(prose(seed, 40) for seed in range(150))
    tokenizer = make_tokenizer(spec, [corpus_of(tmp_path, TEXTS, "training.jsonl")], Needs())
    documents = tokenize(corpus_of(tmp_path, ["short", text]), tokenizer, boundaries=True)
    assert documents[1].tolist() == tokenizer.encode(text) and documents.num_bytes == 5 + len(text)
    assert len(documents.sentence_starts) == 1 + 150 * 40


@pytest.mark.parametrize("style", ["normalizer", "pre_tokenizer"])
def test_llama_2s_opening_space_goes_before_a_whole_text_and_not_before_its_parts(style, tmp_path):
    backend, steps = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.normalizers
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.train_from_iterator(TEXTS, tokenizers.trainers.BpeTrainer(special_tokens=["</s>"], initial_alphabet=["\n"]))
    if style == "normalizer":
        backend.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
        backend.pre_tokenizer = None
    tokenizer, texts = Tokenizer(backend), [prose(0, 3000), "天下大势\n" * 9000]
    documents = tokenize(corpus_of(tmp_path, texts), tokenizer)
    assert [documents[i].tolist() for i in (0, 1)] == list(map(tokenizer.encode, texts))
    tagger = build("llama", {"objective.name": "tag", "objective.labels": "A,B"}, tokenizer)
    (example,) = tagger.encode([Record((["the", "cat"],), "")], labelled=False).examples
    assert example.tokens.tolist() == [*tokenizer.encode("the cat"), tokenizer.eos]


def test_a_changed_file_or_tokenizer_never_hits_the_cache(tmp_path):
    path, tokenizer = tmp_path / "text.txt", byte_tokenizer()

    def stored(text, tokenizer):
        path.write_text(text)
        os.utime(path, (0, 0))  # The same size and time: only the content tells.
        with mock.patch.object(tokenizer, "encode_all", wraps=tokenizer.encode_all) as encode:
            return tokenizer.decode(tokenize(Corpus(str(path), "text"), tokenizer)[0]), encode.called

    assert stored(f"a {tmp_path}", tokenizer) == (f"a {tmp_path}", True)
    assert stored(f"a {tmp_path}", tokenizer) == (f"a {tmp_path}", False)
    assert stored(f"b {tmp_path}", tokenizer) == (f"b {tmp_path}", True)
    assert stored(f"b {tmp_path}", byte_tokenizer(ALL)) == (f"b {tmp_path}", True)
