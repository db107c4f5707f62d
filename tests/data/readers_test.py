import gzip
import json

import pyarrow.parquet
import pytest

from tests.support import corpus_of
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.corpus import Corpus
from tfx_jax.errors import UserError

ROWS = [('He said "no', "0"), ("café, thé", "1"), ("a\u2028b", "1")]
TSV = 'sentence\tlabel\nHe said "no\t0\ncafé, thé\t1\na\u2028b\t1\n'
CSV = 'sentence,label\n"He said ""no",0\n"café, thé",1\na\u2028b,1\n'


def read(folder, name, content, layout, **reading):
    data = content if isinstance(content, bytes) else content.encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return [record.values for record in Corpus(str(folder / name), layout, ReadingConfig(**reading))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", TSV),
        ("a.tsv.gz", "\ufeff" + TSV.replace("\n", "\r\n")),
        ("A.TSV", TSV.replace("sentence\tlabel", "Reviews of 2024\t\n\n Sentence \tLABEL\n\t").rstrip()),
        ("a.tsv", TSV.partition("\n")[2]),
        ("a.tsv", TSV.replace('He said "no', '"He said ""no"')),
        ("a.tsv", "label\tid\ttext\n" + "".join(f"{label}\t7\t{text}\n" for text, label in ROWS)),
        ("a.csv", CSV),
        ("a.csv", CSV + ",2\n"),
        ("a.tsv", '"sentence"\t"label"\n"He said ""no"\t0\n"café, thé"\t"1"\n"a\u2028b"\t1'),
        ("a.csv", 'review;stars\n"He said ""no";0\ncafé, thé;1\n;\na\u2028b;1'),
        ("a.jsonl", "\n\n".join(json.dumps({"Label": int(y), "text": x}, ensure_ascii=False) for x, y in ROWS)),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(name, content, tmp_path):
    assert read(tmp_path, name, content, "labelled") == ROWS


def test_parquet_and_both_kinds_of_json(tmp_path):
    rows = [{"id": None, "text": text, "label": int(label)} for text, label in ROWS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows")
    assert read(tmp_path, "a.parquet", (tmp_path / "rows").read_bytes(), "labelled") == ROWS
    for content in (json.dumps(rows), json.dumps(rows, indent=1), "\n".join(map(json.dumps, rows))):
        assert read(tmp_path, "a.json", content, "labelled") == ROWS


def test_columns_by_name_by_number_and_nested(tmp_path):
    assert read(tmp_path, "a.txt", "Hi.\t嗨。\tcredit\n", "pair", columns=("1", "0")) == [("嗨。", "Hi.")]
    assert read(tmp_path, "a.tsv", "en\tde\nHi\tHallo\n", "pair", columns=("DE", "en")) == [("Hallo", "Hi")]
    assert read(tmp_path, "a.jsonl", '{"t": {"en": "a", "de": "b"}}', "pair", columns=("t.de", "t.en")) == [("b", "a")]


def test_conll_and_conllu(tmp_path):
    conll = "-DOCSTART- -X- O\n\n#tag NN O\nParis NNP B-LOC\n\t\nGo VB O"
    assert read(tmp_path, "a.conll", conll, "tagged") == [(("#tag", "Paris"), ("O", "B-LOC")), (("Go",), ("O",))]
    lines = [("1-2", "du", "_"), ("1", "de", "ADP"), ("2", "#", "SYM"), ("2.1", "x", "X"), ("3", "a b", "NUM")]
    conllu = "# text = du\n" + "".join(f"{n}\t{form}\t_\t{tag}" + "\t_" * 6 + "\n" for n, form, tag in lines)
    assert read(tmp_path, "a.conllu", conllu, "tagged") == [(("de", "#", "a b"), ("ADP", "SYM", "NUM"))]


def squad(start):
    questions = [{"id": "q1", "question": "No?", "answers": [], "is_impossible": True}]
    questions += [{"id": "q2", "question": "Who?", "answers": [{"text": "Ada", "answer_start": start}]}]
    return json.dumps({"data": [{"paragraphs": [{"context": "By Ada.", "qas": questions}]}]}, indent=1)


def test_squad_2(tmp_path):
    assert read(tmp_path, "a.json", squad(3), "question") == [
        ("By Ada.", "No?", ()),
        ("By Ada.", "Who?", (("Ada", 3),)),
    ]


@pytest.mark.parametrize(
    ("name", "content", "layout", "reading", "message"),
    [
        ("a.txt", " \n", "text", {}, r"a\.txt: is empty"),
        ("a.txt", "ok\nok\ncafé".encode("cp1252"), "text", {}, r"a\.txt:3: this is not utf-8.*data\.encoding"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "text", {}, r"a\.jsonl:2: not JSON"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}', "text", {}, r"a\.jsonl:2: the field 'text'.*missing"),
        ("a.tsv", TSV, "labelled", {"columns": ("text", "label")}, r"a\.tsv:1: there is no column 'text'.*'sentence'"),
        ("a.tsv", TSV + "a\tb\t1\n", "labelled", {}, r"a\.tsv:5: expected 2 columns, found 3"),
        ("a.tsv", "a\tb\tc\n", "pair", {}, r"cannot tell which columns.*data\.columns"),
        ("a.csv", CSV + '"open,1\nx,1\n', "labelled", {}, r"a\.csv:5: not CSV"),
        ("a.conll", "a\tO\nb\n", "tagged", {}, r"a\.conll:2: expected 2 columns"),
        ("a.json", squad(2), "question", {}, r"a\.json:16 \(question q2\): the answer 'Ada' is not at character 2"),
    ],
)
def test_bad_files_are_named_with_their_line_and_cause(name, content, layout, reading, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content, layout, **reading)


def test_another_encoding_when_it_is_named(tmp_path):
    assert read(tmp_path, "a.txt", "天下\r\n".encode("gb18030"), "text", encoding="gb18030") == [("天下\n",)]


def test_aligned_files_keep_tabs_and_must_have_equal_lengths(tmp_path):
    (tmp_path / "a.en").write_text("one\ttab\ntwo\n\n")
    (tmp_path / "a.de").write_text("eins\nzwei")
    corpus = Corpus(f"{tmp_path}/a.en,{tmp_path}/a.de", "pair")
    assert [record.values for record in corpus] == [("one\ttab", "eins"), ("two", "zwei")]
    (tmp_path / "a.de").write_text("eins\n")
    with pytest.raises(UserError, match="the source has 3 lines and the target has 1"):
        list(corpus)


def test_folders_and_globs(tmp_path):
    (tmp_path / "deep").mkdir()
    for name, content in {"b.txt": "b", "deep/c.jsonl": '{"text": "c"}', "a.txt": "a", "cover.png": "x"}.items():
        (tmp_path / name).write_text(content)
    assert [record.values[0] for record in Corpus(str(tmp_path), "text")] == ["a", "b", "c"]
    assert [record.values[0] for record in Corpus(f"{tmp_path}/*.txt", "text")] == ["a", "b"]


def parts(corpus):
    return ([r.values[0] for r in Corpus(corpus.spec, "text", part=part, holdout=0.1)] for part in ("kept", "held out"))


def test_whole_documents_are_held_out_with_their_copies(tmp_path):
    texts = [f"document {i % 50}" for i in range(100)]
    kept, held_out = parts(corpus_of(tmp_path, texts))
    assert sorted(kept + held_out) == sorted(texts) and len(held_out) == 10 and not set(kept) & set(held_out)


def test_the_end_of_a_single_text_is_held_out(tmp_path):
    assert list(parts(corpus_of(tmp_path, ["a" * 90 + "b" * 10]))) == [["a" * 90], ["b" * 10]]
