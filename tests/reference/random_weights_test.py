"""Logits, losses and gradients against `transformers`, for every family and head, on random weights."""

import dataclasses

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers as hf

import tfx_jax
from tests.support import byte_tokenizer, random_model
from tfx_jax.batch import Batch, Sequence, Target
from tfx_jax.data.tokenizer_training import Needs
from tfx_jax.hf import exporting, settings
from tfx_jax.objectives.replaced_token import ReplacedToken

V, ROWS, LENGTH = 260, 3, 12
ENCODER = dict(
    hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=48, max_position_embeddings=34
)
T5 = dict(d_model=32, d_kv=6, d_ff=48, num_layers=3, num_decoder_layers=2, num_heads=4, decoder_start_token_id=1)
T5 |= dict(relative_attention_num_buckets=8, relative_attention_max_distance=10, pad_token_id=1, eos_token_id=2)
BART = dict(d_model=32, encoder_layers=3, decoder_layers=2, max_position_embeddings=32)
BART |= {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("attention_heads", 4), ("ffn_dim", 48))}
SIZES = {
    "GPT2": dict(n_embd=32, n_layer=2, n_head=4, n_positions=32, bos_token_id=2, eos_token_id=2),
    "Llama": ENCODER | dict(num_key_value_heads=2),
    "Qwen3": ENCODER | dict(num_key_value_heads=2, head_dim=6),
    "T5": T5,
    "Bart": BART,
    "Bert": ENCODER,
    "DistilBert": dict(dim=32, n_layers=2, n_heads=4, hidden_dim=48, max_position_embeddings=32),
    "Roberta": ENCODER | dict(type_vocab_size=1),
    "XLMRoberta": ENCODER | dict(type_vocab_size=1),
    "Albert": ENCODER | dict(embedding_size=16),
    "Electra": ENCODER | dict(embedding_size=16),
}
HEADS = ["ForMaskedLM", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]
CASES = [
    ("GPT2", "LMHeadModel", {}),
    ("GPT2", "ForTokenClassification", {}),
    ("Llama", "ForCausalLM", {}),
    ("Qwen3", "ForCausalLM", {}),
    ("T5", "ForConditionalGeneration", {}),
    ("T5", "ForConditionalGeneration", dict(feed_forward_proj="gated-gelu", tie_word_embeddings=False)),
    ("T5", "ForSequenceClassification", {}),
    ("Bart", "ForConditionalGeneration", {}),
    ("Bart", "ForSequenceClassification", {}),
    ("XLMRoberta", "ForMaskedLM", {}),
    ("Bert", "ForSequenceClassification", dict(num_labels=1)),
    *[(family, "ForPreTraining", {}) for family in ("Bert", "Albert", "Electra")],
    *[(family, head, {}) for family in ("Bert", "DistilBert", "Roberta", "Albert", "Electra") for head in HEADS],
]


def their_model(family, head, options, folder, spread=0.2):
    torch.manual_seed(0)
    labels = {"num_labels": 3 if "Classification" in head else 2}
    cfg = getattr(hf, f"{family}Config")(vocab_size=V, **SIZES[family] | labels | options)
    model = getattr(hf, family + head)(cfg).eval()
    if options.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float(parameter.ndim == 1 and name.endswith("weight")), spread)
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(byte_tokenizer(Needs(opening=True, mask=True)).json, encoding="utf-8")
    return model


def problem(objective):
    """The same inputs and labels as our batch and as their keyword arguments."""
    rng, cfg, shape = np.random.default_rng(0), objective.setting.model, objective.row_shape
    tokens, labels = rng.integers(4, V, (2, ROWS, LENGTH))
    tokens[:, -1] = 2
    sequence, source, theirs, targets = Sequence.of(tokens), None, {"input_ids": tokens}, {}

    def target(values, at):
        full, weights = np.zeros((2, ROWS, LENGTH), np.float32)
        full[at], weights[at] = values, 1
        return Target(full.astype(np.asarray(values).dtype), weights)

    if cfg.embedding.types > 1:
        theirs["token_type_ids"] = np.tile(np.arange(LENGTH) >= 5, (ROWS, 1)).astype(int)
        sequence = sequence.replace(type_ids=theirs["token_type_ids"])
    if cfg.has_source:
        written = labels if "next" in shape.targets else tokens
        source, sequence = (
            sequence,
            Sequence.of(np.pad(written[:, :-1], ((0, 0), (1, 0)), constant_values=cfg.start_token)),
        )
    if "next" in shape.targets:
        theirs["labels"] = labels if cfg.has_source else tokens
        targets["next"] = target(labels, ...) if cfg.has_source else target(tokens[:, 1:], np.s_[:, :-1])
    elif isinstance(objective, ReplacedToken):
        masked = np.tile(np.arange(LENGTH) % 5 == 1, (ROWS, 1))
        targets = {"masked": target(labels[masked], masked), "replaced": target(0, ...)}
    elif "masked" in shape.targets:
        masked = np.tile(np.arange(LENGTH) % 5 == 1, (ROWS, 1))
        theirs["labels"], targets["masked"] = np.where(masked, labels, -100), target(labels[masked], masked)
        for name in set(shape.targets) - {"masked"}:
            theirs[f"{name}_label"], targets[name] = labels[:, 0] % 2, target(labels[:, 0] % 2, np.s_[:, 0])
    elif "start" in shape.targets:
        for name, places in {"start": [1, 4, 0], "end": [3, 4, 0]}.items():
            theirs[f"{name}_positions"], targets[name] = np.array(places), target(1, (np.arange(ROWS), places))
    else:
        at = np.s_[:, 0 if cfg.architecture == "encoder" else -1] if objective.pooled else ...
        theirs["labels"] = (labels[at] % 3).astype(np.float32 if objective.num_outputs == 1 else int)
        targets["label"] = target(theirs["labels"], at)
    return Batch(sequence, source, targets, np.arange(ROWS)), theirs


def loss_and_gradients(objective, variables, batch):
    def loss(params):
        sums, _ = objective.apply(variables | {"params": params}, batch, {"noise": jax.random.key(0)})
        return objective.means(sums, batch.counts())["loss"]

    return jax.jit(jax.value_and_grad(loss))(variables["params"])


def replaced_tokens(objective, variables, batch):
    network = objective.network.bind(variables, rngs={"noise": jax.random.key(0)})
    tokens = np.array(objective.replace_tokens(network, batch, lambda x: x)[0])
    masked = batch.targets["masked"]
    return tokens, tokens != np.where(masked.weights, masked.values, batch.sequence.tokens)


def assert_gradients_match(family, cfg, head, gradients, theirs, scale=1.0):
    export = exporting.Export(cfg, head, (), {"params": gradients}, None, None)
    ours = exporting.their_tensors(settings.FAMILIES[family], export, type(theirs).__name__)
    parameters = dict(theirs.named_parameters(remove_duplicate=False))
    compared = {id(parameters[name]) for name in ours if name in parameters}
    assert compared >= {id(p) for p in theirs.parameters() if p.grad is not None}
    for name in ours.keys() & parameters.keys():
        np.testing.assert_allclose(ours[name] / scale, parameters[name].grad, atol=1e-4, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize(("family", "head", "options"), CASES)
def test_logits_loss_gradients_and_export(family, head, options, tmp_path):
    theirs = their_model(family, head, options, tmp_path / "theirs")
    model = tfx_jax.load(tmp_path / "theirs")
    objective, (batch, inputs) = model.objective, problem(model.objective)
    sequence, weight = batch.sequence, 1.0
    if isinstance(objective, ReplacedToken):
        inputs["input_ids"], inputs["labels"] = replaced_tokens(objective, model.variables, batch)
        sequence, weight = sequence.replace(tokens=inputs["input_ids"]), objective.coefficient("replaced")
    inputs = {name: torch.tensor(value) for name, value in inputs.items()}
    output = theirs(**inputs)
    output.loss.backward()

    logits = jax.jit(model.module.apply)(model.variables, sequence, batch.source)
    expected = torch.stack(output[1:3], -1) if "Question" in head else output[1]
    if "Sequence" in head:
        logits = logits[:, -1 if batch.source else 0]
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-4)
    loss, gradients = loss_and_gradients(objective, model.variables, batch)
    np.testing.assert_allclose(loss / weight, output.loss.item(), atol=1e-4)
    kind = settings.FAMILIES[theirs.config.model_type].classes[family + head]
    assert_gradients_match(theirs.config.model_type, objective.setting.model, kind, gradients, theirs, weight)

    tfx_jax.export(model, tmp_path / "ours")
    name = hf.AutoConfig.from_pretrained(tmp_path / "ours").architectures[0]
    again, report = getattr(hf, name).from_pretrained(tmp_path / "ours", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"] and not report["mismatched_keys"]
    torch.testing.assert_close(again.eval()(**inputs)[1], output[1])
    before, after = (safetensors.numpy.load_file(tmp_path / side / "model.safetensors") for side in ("theirs", "ours"))
    assert before.keys() == after.keys()
    assert all(np.array_equal(before[name], after[name]) for name in before)


def test_electra_trains_its_generator_and_discriminator_together(tmp_path):
    discriminator = their_model("Electra", "ForPreTraining", {}, tmp_path / "discriminator")
    small = dict(hidden_size=8, num_attention_heads=1, intermediate_size=12)
    generator = their_model("Electra", "ForMaskedLM", small, tmp_path / "generator")
    generator.electra.embeddings = discriminator.electra.embeddings
    generator.generator_lm_head.weight = discriminator.electra.embeddings.word_embeddings.weight
    big, little = (tfx_jax.load(tmp_path / name) for name in ("discriminator", "generator"))
    shared = ("positions", "types", "embedding_norm")
    stack = {name: value for name, value in little.params["backbone"]["encoder"].items() if name not in shared}
    variables = {"params": big.params | {"generator": stack, "generator_head": little.params["vocabulary"]}}
    detection = dataclasses.replace(big.objective.detection, replacements="generator")
    objective = ReplacedToken(big.objective.setting, big.objective.cfg, detection)

    batch, inputs = problem(objective)
    inputs, masked = {name: torch.tensor(value) for name, value in inputs.items()}, batch.targets["masked"]
    tokens, replaced = map(torch.tensor, replaced_tokens(objective, variables, batch))
    expected = generator(**inputs, labels=torch.tensor(np.where(masked.weights, masked.values, -100))).loss
    expected = expected + 50 * discriminator(**inputs | {"input_ids": tokens}, labels=replaced).loss
    (expected / 50).backward()

    loss, gradients = loss_and_gradients(objective, variables, batch)
    np.testing.assert_allclose(loss, expected.item(), rtol=1e-5)
    assert_gradients_match("electra", big.objective.setting.model, "replaced_token", gradients, discriminator, 50)
    encoder = gradients["generator"] | {name: gradients["backbone"]["encoder"][name] for name in shared}
    of_generator = {"backbone": gradients["backbone"] | {"encoder": encoder}, "vocabulary": gradients["generator_head"]}
    assert_gradients_match("electra", little.objective.setting.model, "masked", of_generator, generator, 50)


SEARCHES = [
    dict(beams=1, repetition_penalty=1.3, no_repeat_ngram=2),
    dict(beams=4),
    dict(beams=3, length_penalty=2.0, early_stopping="exact", min_new_tokens=4, no_repeat_ngram=2),
    dict(beams=4, length_penalty=0.5, early_stopping="eager", repetition_penalty=1.5, forced_last=2),
]


@pytest.mark.parametrize(
    ("family", "head"),
    [("GPT2", "LMHeadModel"), ("T5", "ForConditionalGeneration"), ("Bart", "ForConditionalGeneration")],
)
def test_search_finds_what_transformers_finds(family, head, tmp_path):
    theirs = their_model(family, head, {}, tmp_path, spread=0.4)
    prompts, ended_early = [np.random.default_rng(n).integers(4, V, n).tolist() for n in (3, 9, 6, 4, 7)], 0
    with torch.no_grad():  # End-of-text gets the row of a token that the model likes, so that beams do finish.
        liked = theirs.generate(torch.tensor([prompts[0]]), max_new_tokens=8, num_beams=2)[0, -3]
        theirs.get_output_embeddings().weight[2] = 0.97 * theirs.get_output_embeddings().weight[liked]
    theirs.save_pretrained(tmp_path)
    model = tfx_jax.load(tmp_path)
    for search in SEARCHES + [dict(beams=2, forced_first=7)] * (family != "GPT2"):
        generator = model.generator(temperature=0, max_new_tokens=10, **search)
        jobs = generator.jobs(prompts, [""] * len(prompts))
        list(generator.work(jobs))
        for job in jobs:
            given = torch.tensor([(job.prompt.tokens if job.prompt.source is None else job.prompt.source).tolist()])
            options = settings.write_generation(generator.cfg)
            expected = theirs.generate(given, attention_mask=torch.ones_like(given), **options)[
                0, len(job.prompt.tokens) :
            ]
            assert job.new == expected.tolist(), search
            ended_early += len(job.new) < 10
    assert ended_early


@pytest.mark.parametrize(("qk_norm", "their_class"), [(True, "Qwen3ForCausalLM"), (False, "LlamaForCausalLM")])
def test_our_own_recipes_export_to_the_same_function(qk_norm, their_class, tmp_path):
    changes = {"model.feed_forward.activation": "swiglu", "model.attention.qk_norm": qk_norm}
    ours = random_model("speedrun", changes | {"model.norm.epsilon": 0.1})  # Large, so that a wrong one would show.
    tfx_jax.export(ours, tmp_path)
    theirs, text = hf.AutoModelForCausalLM.from_pretrained(tmp_path), "紅樓夢 1234,  isn't\n\n e\u0301"
    tokens = hf.AutoTokenizer.from_pretrained(tmp_path)(text, return_tensors="pt").input_ids
    assert type(theirs).__name__ == their_class and tokens[0].tolist() == ours.tokenizer.encode(text)
    for model in (ours, tfx_jax.load(tmp_path)):
        logits = model.module.apply(model.variables, Sequence.of(tokens.numpy()))
        np.testing.assert_allclose(logits, theirs(tokens).logits.detach(), atol=1e-4)
