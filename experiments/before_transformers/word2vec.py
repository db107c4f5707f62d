"""One vector for each word (Mikolov et al. 2013) against one for each use of it. It needs gensim.

    python experiments/before_transformers/word2vec.py TEXT STS_PAIRS MODEL

Skip-gram vectors are trained on TEXT, and MODEL gives the contextual ones. A sentence is the mean of its vectors, less
the mean of all sentences, and a pair's cosine is ranked against people's scores.
"""

import re
import sys
from collections.abc import Callable

import numpy as np
from gensim.models import Word2Vec
from scipy import spatial, stats

import tfx_jax

SENSES = ["We sat on the bank of the river.", "They rowed to the bank of the stream.", "He paid money into the bank."]
Embed = Callable[[list[str]], list[tuple[list[str], np.ndarray]]]  # Each text's tokens, and their vectors.


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def row(embed: Embed, pairs: list[tuple[str, str, str]]) -> str:
    first, second, scores = map(list, zip(*pairs, strict=True))
    means = np.array([vectors.sum(0) / max(len(vectors), 1) for _, vectors in embed(first + second)])
    distances = list(map(spatial.distance.cosine, *np.split(means - means.mean(0), 2)))
    river, *others = (vectors[[token.strip() for token in tokens].index("bank")] for tokens, vectors in embed(SENSES))
    senses = " | ".join(f"{1 - spatial.distance.cosine(river, other):.2f}" for other in others)
    return f"{-stats.spearmanr(distances, list(map(float, scores))).statistic:.3f} | {senses}"


def main(text: str, sts: str, stored: str) -> None:
    sentences = [words_of(sentence) for (document,) in tfx_jax.read(text) for sentence in document.split(". ")]
    table, model = Word2Vec(sentences, sg=1, epochs=2, workers=1).wv, tfx_jax.load(stored)

    def static(texts: list[str]) -> list[tuple[list[str], np.ndarray]]:
        known = [[word for word in words_of(text) if word in table] for text in texts]
        return [(words, table.vectors[[table.key_to_index[word] for word in words]]) for words in known]

    def contextual(texts: list[str]) -> list[tuple[list[str], np.ndarray]]:
        return [([t["text"] for t in found["tokens"]], found["vectors"]) for found in model.predict(texts, embed=True)]

    print('| vectors | Spearman | "bank", same sense | "bank", another sense |\n| --- | --- | --- | --- |')
    for name, embed in {"word2vec": static, stored: contextual}.items():
        print(f"| {name} | {row(embed, tfx_jax.read(sts, 'labelled'))} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
