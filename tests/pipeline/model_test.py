import jax
import numpy as np
import pytest

import tfx_jax
from tests.support import random_model

PROMPTS = ["a", "the old river", "cat on a mat by", "é"]


@pytest.fixture(scope="module")
def gpt():
    return random_model()


@pytest.fixture(scope="module")
def translator():
    return random_model("transformer")


@pytest.mark.parametrize("options", [dict(temperature=0), dict(temperature=1, top_p=0.9, seed=3), dict(beams=3)])
def test_a_prompt_gives_the_same_text_alone_streamed_and_in_a_padded_batch(gpt, options):
    together = gpt.generate(PROMPTS, max_new_tokens=10, **options)
    assert together == ["".join(gpt.stream(prompt, max_new_tokens=10, **options)) for prompt in PROMPTS]
    assert len(set(together)) > 1


def test_seeds_and_repeats_give_other_samples(gpt):
    first, repeat = gpt.generate(["a", "a"], max_new_tokens=10)
    assert len({first, repeat, gpt.generate(["a", "a"], max_new_tokens=10, seed=1)[0]}) == 3


def test_greedy_text_is_what_the_plain_module_predicts(gpt):
    generator = gpt.generator(temperature=0, max_new_tokens=10)
    (job,) = generator.jobs([gpt.tokenizer.encode("the cat")], [""])
    assert len(list(generator.work([job], stepwise=True))) == len(job.new) == 10
    logits = gpt.module.apply({"params": gpt.params}, tfx_jax.Sequence.of([[*job.prompt.tokens, *job.new]]))
    assert logits[0, 6:-1].argmax(-1).tolist() == job.new


def test_a_text_goes_on_past_the_models_positions_but_a_prompt_may_not(gpt):
    generator = gpt.generator(max_new_tokens=80, min_new_tokens=80)
    jobs = generator.jobs([[5] * 32, [5]], ["", ""])
    list(generator.work(jobs))
    assert [len(job.new) for job in jobs] == [80, 80]
    with pytest.raises(tfx_jax.UserError, match="Prompt 2: has 33 tokens, but the model has 32 positions"):
        gpt.generate(["a", "b" * 33])


def test_translations_keep_their_order_and_blank_lines_whatever_the_batch(translator):
    texts = translator.generate([*PROMPTS, " "], beams=2, max_new_tokens=6)
    assert texts == translator.generate([*PROMPTS, " "], beams=2, max_new_tokens=6, batch_size=1) and texts[-1] == ""


def test_score_and_trace_agree(gpt, translator):
    (scores, empty), trace = gpt.score(["the cat", ""]), gpt.trace("<|endoftext|>the cat")
    ids = gpt.tokenizer.encode("the cat")
    np.testing.assert_allclose(scores, np.log(trace.probabilities[np.arange(7), ids]), atol=1e-4)
    assert len(empty) == 0 and trace.tokens[1:] == list("the cat")
    assert trace.hidden.shape == (3, 8, 16) and trace.attention.shape == (2, 2, 8, 8)

    trace = translator.trace("abc", "de")
    assert trace.cross_attention.shape == (2, 2, 3, 4) and trace.source.attention.shape == (2, 2, 4, 4)
    expected = np.log(trace.probabilities[np.arange(3), [*translator.tokenizer.encode("de"), translator.tokenizer.eos]])
    np.testing.assert_allclose(translator.score("de", sources="abc")[0], expected, atol=1e-4)


def test_masks_are_filled_as_the_plain_module_would_and_vectors_depend_on_context():
    bert = random_model("bert")
    text = "the <mask> sat <mask>"
    tokens = bert.tokenizer.frame(bert.tokenizer.encode(text, specials=True)).tokens
    expected = jax.nn.softmax(bert.module.apply(bert.variables, tfx_jax.Sequence.of([tokens])))[
        0, tokens == bert.tokenizer.mask
    ]
    _, result = bert.predict(["a <mask>", text])
    np.testing.assert_allclose([mask["score"] for mask in result["masks"]], expected.max(-1), rtol=1e-4)

    river, money = bert.predict(["río  bank", "cash  bank"], embed=True)
    assert river["tokens"][-1] == {"text": "k", "start": 8, "end": 9} and len(river["vectors"]) == len(money["vectors"])
    assert np.abs(river["vectors"][-1] - money["vectors"][-1]).max() > 1e-3


def test_entities_point_into_the_users_text():
    tagger = random_model("bert", {"objective.name": "tag", "objective.labels": "X,Y"})
    text = "  Zoe\u0308's  café,\t北京 #tag " + "word " * 30
    blank, found = (result["entities"] for result in tagger.predict(["", text]))
    assert blank == [] and all(text[e["start"] : e["end"]] == e["text"] for e in found)
    assert [e["text"] for e in found] == ["Zoe\u0308", "'s", "café", ",", "北", "京", "#tag"] + ["word"] * 30
