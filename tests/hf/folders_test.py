"""Export and import without `transformers`; tests/reference compares with it."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import errors

import tfx_jax
from tests.support import assert_trees_close, random_model

LABELS = {"objective.labels": "no,maybe,yes"}


@pytest.mark.parametrize(
    ("preset", "changes", "their_class"),
    [
        ("gpt2", {}, "GPT2LMHeadModel"),
        ("llama", {"model.attention.kv_heads": 1}, "LlamaForCausalLM"),
        ("t5_v1_1", {}, "T5ForConditionalGeneration"),
        ("bart", {}, "BartForConditionalGeneration"),
        ("bert", {}, "BertForPreTraining"),
        ("bert", {"objective.name": "qa", "model.embedding.types": 0}, "DistilBertForQuestionAnswering"),
        ("albert", {}, "AlbertForPreTraining"),
        ("roberta", {}, "RobertaForMaskedLM"),
        ("bert", {"objective.name": "tag"} | LABELS, "BertForTokenClassification"),
        ("electra", {"objective.name": "classify"} | LABELS, "ElectraForSequenceClassification"),
    ],
)
def test_export_then_import_is_the_same_model(preset, changes, their_class, tmp_path):
    model = random_model(preset, changes)
    tfx_jax.export(model, tmp_path)
    again = tfx_jax.load(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["architectures"] == [their_class]
    assert_trees_close(again.params, model.params, atol=0, rtol=0)
    assert getattr(again.objective, "labels", None) == getattr(model.objective, "labels", None)
    tokens = tfx_jax.Sequence.of([np.arange(5, 12)])
    inputs = (tokens, tokens if model.module.cfg.has_source else None)
    assert_trees_close(*(jax.jit(m.module.apply)(m.variables, *inputs) for m in (model, again)))


@pytest.mark.parametrize(
    "switch", ["model.attention.qk_norm=True", "model.positions.kind=alibi", "model.norm.placement=post"]
)
def test_a_switch_with_no_equivalent_is_refused_by_name(switch, tmp_path):
    with pytest.raises(tfx_jax.UserError, match=f"nearest is gpt2, but {switch.partition('=')[0]} is"):
        tfx_jax.export(random_model("gpt2", dict([switch.split("=")])), tmp_path / "out")
    assert not any(tmp_path.iterdir())


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    tfx_jax.export(random_model("gpt2"), folder)
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "model")


def test_sharded_weights(folder, exported):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shards.values()):
        safetensors.numpy.save_file({name: tensors[name] for name in tensors if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_trees_close(tfx_jax.load(folder).params, tfx_jax.load(exported).params, atol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_layer": 3}, r"lacks tensors: h\.2"),
        ({"n_layer": 1}, r"has unexpected tensors: h\.1"),
        ({"n_positions": 64}, r"wpe\.weight gives \(32, 16\), but the config needs \(64, 16\)"),
        ({"scale_attn_by_inverse_layer_idx": True}, "sets scale_attn_by_inverse_layer_idx=True"),
        ({"sliding_window": 8}, "sets sliding_window=8, an option that we do not have"),
        ({"activation_function": "mish"}, "sets activation_function='mish'"),
        ({"auto_map": {"AutoModel": "code.Model"}}, "sets auto_map"),
        ({"model_type": "mamba"}, "we have only: gpt2"),
    ],
)
def test_a_config_that_we_cannot_honour_is_refused(changes, message, folder):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))
    with pytest.raises(tfx_jax.UserError, match=message):
        tfx_jax.load(folder)


def test_a_truncated_file_a_pickle_and_a_full_folder_are_refused(folder):
    with pytest.raises(tfx_jax.UserError, match="is not empty"):
        tfx_jax.export(tfx_jax.load(folder), folder)
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(tfx_jax.UserError, match="cut short"):
        tfx_jax.load(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(tfx_jax.UserError, match="never open pickles"):
        tfx_jax.load(folder)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.GatedRepoError, "is gated"),
        (errors.RepositoryNotFoundError, "is not on the hub"),
        (errors.RevisionNotFoundError, "has no revision 'v2'"),
        (errors.LocalEntryNotFoundError, "cannot be reached"),
        (Exception, "could not be downloaded"),
    ],
)
def test_each_failure_of_the_hub_has_its_own_message(error, message, monkeypatch):
    def fail(repository, revision, **options):
        assert (repository, revision) == ("owner/name", "v2")
        raise error.__new__(error)

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    with pytest.raises(tfx_jax.UserError, match=message):
        tfx_jax.load("hf:owner/name@v2")
