"""`generate`."""

import argparse

from tfx_jax.cli.flags import decoding_options
from tfx_jax.cli.inputs import load_model, read_input
from tfx_jax.cli.printing import one_line, print_json
from tfx_jax.objectives.causal import Causal
from tfx_jax.pipeline.model import Model


def run(flags: argparse.Namespace) -> None:
    records = read_input(flags) if flags.input else []
    model, options, prompts = load_model(flags), decoding_options(flags), flags.prompt
    if flags.input:
        prompts, filled = [record.values[0] for record in records], [r for r in records if r.values[0].strip()]
        written = iter(model.generate([r.values[0] for r in filled], places=[r.place for r in filled], **options))
        texts = [next(written) if prompt.strip() else "" for prompt in prompts]
    elif len(prompts) == 1 and not flags.json:
        return print_stream(model, prompts[0], **options)
    else:
        texts = model.generate(prompts, **options)
    for prompt, text in zip(prompts, texts, strict=True):
        if flags.json:
            print_json({"prompt": prompt, "text": text})
        else:
            print(one_line(text) if flags.input else _shown_before(model, prompt) + text)


def print_stream(model: Model, prompt: str, **options: object) -> None:
    before = _shown_before(model, prompt)  # Held back until the prompt is known to be good.
    for piece in model.stream(prompt, **options):
        print(before + piece, end="", flush=True)
        before = ""
    print(before)


def _shown_before(model: Model, prompt: str) -> str:
    """A continuation reads on from its prompt; a translation stands alone."""
    return prompt if isinstance(model.objective, Causal) else ""
