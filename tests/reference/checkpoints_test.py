"""Published checkpoints against `transformers`. Set TFX_JAX_ALL_CHECKPOINTS=1 for all of them (12 GB)."""

import os

import jax
import numpy as np
import pytest
import torch
import transformers as hf

import tfx_jax

QUICK = [
    "distilbert/distilgpt2",
    "google-t5/t5-small",
    "albert/albert-base-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
]
OTHERS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google/flan-t5-small",
    *(f"facebook/bart-{size}" for size in ("base", "large-cnn", "large-mnli")),
    *(f"google-bert/bert-base-{kind}" for kind in ("uncased", "cased", "multilingual-cased", "chinese")),
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilbert-base-cased-distilled-squad",
]
AWKWARD = [
    "  Leading spaces,  and café déjà vu",
    "Emoji 😀🎉 and 北京欢迎你。",
    "tab\tand\nnew line: don't",
    "ÅNGSTRÖM №5",
]
PROMPTS = ["translate English to German: The house is wonderful.", "Once upon a time"]


@pytest.mark.parametrize("name", QUICK + OTHERS * bool(os.environ.get("TFX_JAX_ALL_CHECKPOINTS")))
def test_tokens_logits_text_and_export(name, tmp_path):
    ours, tokenizer = tfx_jax.load(f"hf:{name}"), hf.AutoTokenizer.from_pretrained(name)
    their_class = getattr(
        hf, hf.AutoConfig.from_pretrained(name).architectures[0].replace("BartModel", "BartForConditionalGeneration")
    )
    theirs, cfg = their_class.from_pretrained(name, dtype=torch.float32), ours.module.cfg
    for text in AWKWARD:
        assert ours.tokenizer.encode(text) == tokenizer(text, add_special_tokens=False).input_ids

    inputs = dict(tokenizer(AWKWARD[0], "A second text.", return_tensors="pt"))
    sequence, source = tfx_jax.Sequence.of(inputs["input_ids"].numpy()), None
    if cfg.architecture != "decoder":
        framed = ours.tokenizer.frame(ours.tokenizer.encode(AWKWARD[0]), ours.tokenizer.encode("A second text."))
        assert framed.tokens.tolist() == inputs["input_ids"][0].tolist()
        sequence = sequence.replace(type_ids=framed.type_ids[None])
        if cfg.embedding.types > 1:  # ALBERT's tokenizer gives them only when asked.
            asked = tokenizer(AWKWARD[0], "A second text.", return_tensors="pt", return_token_type_ids=True)
            inputs["token_type_ids"] = asked["token_type_ids"]
    if cfg.has_source:
        inputs["decoder_input_ids"] = torch.nn.functional.pad(
            inputs["input_ids"][:, :-1], (1, 0), value=cfg.start_token
        )
        sequence, source = tfx_jax.Sequence.of(inputs["decoder_input_ids"].numpy()), sequence
    logits = jax.jit(ours.module.apply)(ours.variables, sequence, source)
    with torch.no_grad():
        output = theirs(**inputs)
    if "Sequence" in their_class.__name__:
        logits = logits[:, -1 if source else 0]
    np.testing.assert_allclose(
        logits, torch.stack(output[:2], -1) if "Question" in their_class.__name__ else output[0], atol=1e-3
    )

    for beams in (1, 3) * theirs.can_generate():
        options, expected = dict(max_new_tokens=12, min_new_tokens=2), []
        for prompt in PROMPTS:
            given = tokenizer(prompt, return_tensors="pt")
            # `transformers` 5 no longer reads defaults from config.json, where bart-base has them.
            search = {
                "no_repeat_ngram_size": ours.decoding.no_repeat_ngram,
                "forced_bos_token_id": ours.decoding.forced_first,
            }
            written = theirs.generate(**given, num_beams=beams, do_sample=False, **options, **search)[0]
            text = tokenizer.decode(written[0 if source else given.input_ids.shape[1] :], skip_special_tokens=True)
            expected.append(text.strip() if source else text)
        assert ours.generate(PROMPTS, beams=beams, temperature=0, **options) == expected

    tfx_jax.export(ours, tmp_path)
    exported_class = getattr(hf, hf.AutoConfig.from_pretrained(tmp_path).architectures[0])
    again, report = exported_class.from_pretrained(tmp_path, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    with torch.no_grad():
        torch.testing.assert_close(again(**inputs)[0], output[0], atol=1e-4, rtol=1e-4)
    assert hf.AutoTokenizer.from_pretrained(tmp_path)(AWKWARD).input_ids == tokenizer(AWKWARD).input_ids
    (tmp_path / "model.safetensors").unlink()


@pytest.mark.parametrize("name", ["gpt2", "t5", "bert"])
def test_a_model_trained_here_works_in_transformers_with_its_tokenizer(name, tmp_path):
    config = tfx_jax.override(tfx_jax.load_config(f"{name}:tiny"), {"train.steps": 20})
    ours = tfx_jax.train(config, tmp_path / "run")
    tfx_jax.export(ours, tmp_path / "out")
    tokenizer, text = hf.AutoTokenizer.from_pretrained(tmp_path / "out"), "The  café is an object."
    if name == "bert":
        (theirs, *_), (mine,) = (
            hf.pipeline("fill-mask", str(tmp_path / "out"))(f"{text} [MASK]"),
            ours.predict(f"{text} [MASK]"),
        )
        assert mine["score"] == pytest.approx(theirs["score"], rel=1e-3)
    elif name == "t5":
        theirs = hf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "out")
        loss = theirs(**tokenizer(text, text_target="a value", return_tensors="pt")).loss
        assert -ours.score("a value", sources=text)[0].mean() == pytest.approx(loss.item(), abs=1e-4)
    else:
        theirs, ids = (
            hf.AutoModelForCausalLM.from_pretrained(tmp_path / "out"),
            tokenizer(tokenizer.eos_token + text, return_tensors="pt").input_ids,
        )
        assert -ours.score(text)[0].mean() == pytest.approx(theirs(ids, labels=ids).loss.item(), abs=1e-4)
