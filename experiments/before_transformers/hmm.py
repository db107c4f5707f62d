"""A hidden Markov model tagger, scored as `evaluate` scores ours.

python experiments/before_transformers/hmm.py TRAIN.conll TEST.conll
"""

import collections
import sys

from nltk import probability
from nltk.tag import hmm

import tfx_jax


def main(train: str, test: str) -> None:
    sentences, tested = tfx_jax.read(train, "tagged"), tfx_jax.read(test, "tagged")
    counts = collections.Counter(word for words, _ in sentences for word in words)

    def symbol(word: str) -> str:
        """Rare words stand in for unseen ones, by their shape."""
        return word if counts[word] > 1 else f"<{word.istitle()} {word.isupper()} {word.isalpha()} {word[0] in '@#'}>"

    labelled = [list(zip(map(symbol, words), tags, strict=True)) for words, tags in sentences]
    tagger = hmm.HiddenMarkovModelTrainer().train_supervised(
        labelled, lambda frequencies, bins: probability.LidstoneProbDist(frequencies, 0.01, bins)
    )
    found = [tagger.best_path_simple(list(map(symbol, words))) for words, _ in tested]
    print(tfx_jax.entity_metrics(found, [list(tags) for _, tags in tested]))


if __name__ == "__main__":
    main(*sys.argv[1:])
