"""Character n-gram models with Witten-Bell smoothing, on the split that `language_models.py:cpu` uses.

python experiments/before_transformers/ngram.py TEXT
"""

import math
import statistics
import sys

from nltk import everygrams, lm

import tfx_jax

LONGEST = 7


def main(spec: str) -> None:
    text = "".join(document for (document,) in tfx_jax.read(spec))
    cut = int(0.9 * len(text))
    model = lm.WittenBellInterpolated(LONGEST)
    model.fit([everygrams(text[:cut], max_len=LONGEST)], text[:cut])
    tested = [at for at in range((cut + len(text)) // 2, len(text)) if text[at] in model.vocab]
    print("| n | test loss |\n| --- | --- |")
    for n in range(1, LONGEST + 1):
        loss = statistics.fmean(-math.log(model.score(text[at], tuple(text[at - n + 1 : at]))) for at in tested)
        print(f"| {n} | {loss:.3f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
