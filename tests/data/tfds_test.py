"""Through real TFDS, with a builder of our own that downloads from a loopback server."""

import functools
import http.server
import sys
import threading
import zipfile
from typing import ClassVar

import numpy as np
import pytest
import tensorflow_datasets as tfds

import tfx_jax
from tests.support import prose, read_summary, small_run
from tfx_jax.data import columns
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.objects import flattened
from tfx_jax.data.tfds import default_columns, find_builder


class LoopbackNotes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    url: ClassVar[str] = ""

    def _info(self):
        text, tags = tfds.features.Text(), tfds.features.ClassLabel(names=["O", "B-x"])
        features = {
            **dict.fromkeys(["text", "context", "question"], text),
            "label": tfds.features.ClassLabel(names=["even", "odd"]),
            "pair": tfds.features.Translation(["de", "en"]),
            "tokens": tfds.features.Sequence(text),
            "tags": tfds.features.Sequence(tags),
            "answers": tfds.features.Sequence({"text": text, "answer_start": np.int32}),
        }
        return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features), disable_shuffling=True)

    def _split_generators(self, dl_manager):
        lines = dl_manager.download(self.url).read_text(encoding="utf-8").splitlines()
        return {"train": self._generate_examples(lines[:40]), "validation": self._generate_examples(lines[40:])}

    def _generate_examples(self, lines):
        for i, line in enumerate(lines):
            answers = {"text": ["é"], "answer_start": [0]}
            yield (
                i,
                dict(
                    text=line,
                    label=i % 2,
                    pair={"de": "ja", "en": "yes"},
                    tokens=["a", "b"],
                    tags=[0, 1],
                    context=line,
                    question="Q",
                    answers=answers,
                ),
            )


class ManualNotes(LoopbackNotes):
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put notes.txt there."

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples((dl_manager.manual_dir / "notes.txt").read_text())}


class ZippedNotes(LoopbackNotes):
    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(list(dl_manager.download_and_extract(f"{self.url}.zip").iterdir()))}


LINES = [f"é {prose(seed, 4)}" for seed in range(50)]


@pytest.fixture(scope="module", autouse=True)
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "notes.txt").write_text("\n".join(LINES), encoding="utf-8")
    with zipfile.ZipFile(folder / "notes.txt.zip", "w") as archive:
        archive.writestr("notes.txt", "text")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        patch.setattr(LoopbackNotes, "url", f"http://127.0.0.1:{server.server_port}/notes.txt")
        patch.setenv("TFDS_DATA_DIR", str(folder / "data"))
        yield
        server.shutdown()


def values(spec, layout, **reading):
    return [record.values for record in Corpus(f"tfds:{spec}", layout, ReadingConfig(**reading))]


def test_download_prepare_and_read_for_every_layout():
    assert values("loopback_notes", "text") == [(line,) for line in LINES[:40]]
    assert values("loopback_notes:1.0.0:train[2:4]", "labelled", columns=("text", "label")) == [
        (LINES[2], "even"),
        (LINES[3], "odd"),
    ]
    assert values("loopback_notes:train[:5%]", "pair", columns=("pair.en", "pair.de")) == [("yes", "ja")] * 2
    assert values("loopback_notes:validation", "tagged")[0] == (("a", "b"), ("O", "B-x"))
    assert values("loopback_notes:validation", "question")[0] == (LINES[40], "Q", (("é", 0),))
    assert "tensorflow" not in sys.modules


def test_a_run_validates_on_the_validation_split(tmp_path):
    config = small_run("gpt2", "tfds:loopback_notes", {"data.valid": "tfds:loopback_notes", "model.num_layers": 1})
    tfx_jax.train(config, tmp_path)
    assert read_summary(tmp_path)["valid"]["examples"] == 10


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("loopback_notes:dev", "has no split 'dev'. It has: train, validation"),
        ("tiny_shakespear", "Did you mean tiny_shakespeare"),
        ("manual_notes", "(?s)needs a manual download.*Put notes.txt there.*tfds build manual_notes"),
        ("zipped_notes", "needs tensorflow to be prepared.*tfds build zipped_notes"),
        ("c4/en", "needs Apache Beam.*tfds build c4/en --file_format=array_record"),
        ("wikipedia/20230601.en", "needs Apache Beam"),
    ],
)
def test_what_cannot_be_read_says_what_to_do(spec, message):
    with pytest.raises(tfx_jax.UserError, match=message):
        values(spec, "text")


@pytest.mark.parametrize(
    ("name", "layout", "expected"),
    [
        *((name, "text", "text") for name in ("tiny_shakespeare", "lm1b", "c4/en", "wikipedia/20230601.en")),
        ("wmt14_translate/de-en", "pair", "de en"),
        ("cnn_dailymail", "pair", "article highlights"),
        *(
            (f"squad/{version}", "question", "context question answers.text answers.answer_start")
            for version in ("v1.1", "v2.0")
        ),
        *((f"glue/{task}", "labelled", "sentence label") for task in ("cola", "sst2")),
        *((f"glue/{task}", "labelled", "sentence1 sentence2 label") for task in ("mrpc", "stsb", "rte", "wnli")),
        ("glue/qqp", "labelled", "question1 question2 label"),
        ("glue/qnli", "labelled", "question sentence label"),
        ("glue/mnli", "labelled", "premise hypothesis label"),
    ],
)
def test_the_published_builders_need_no_columns(name, layout, expected):
    info = find_builder(name).info
    names = [name for name, _ in flattened(info.features.get_tensor_info())]
    assert [names[i] for i in columns.choose(names, default_columns(info, layout), layout, "")] == expected.split()
