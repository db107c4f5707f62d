"""Prefix language modelling (Raffel et al. 2020, section 3.3.1): cut a text at random and write the rest."""

import numpy as np

from tfx_jax.data.chunks import even_chunks
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Examples
from tfx_jax.data.store import tokenize
from tfx_jax.data.tokenizer import Ids
from tfx_jax.objectives.seq2seq import TextToText


class PrefixLM(TextToText):
    def prepare(self, corpus: Corpus) -> Examples:
        documents, two_rows = tokenize(corpus, self.tokenizer), self.setting.model.has_source
        # Either side may get nearly all of the text, but in one row they only need room for it once.
        spans = even_chunks(documents, self.longest_text(lambda n: (n * two_rows, n)))
        lengths = spans[:, 1] - spans[:, 0]

        def make(index: int, rng: np.random.Generator) -> tuple[Ids, Ids]:
            text = documents.tokens[slice(*spans[index])]
            cut = rng.integers(len(text))
            return text[:cut], text[cut:]

        return self.examples(make, lengths * two_rows, lengths, corpus, len(documents))
