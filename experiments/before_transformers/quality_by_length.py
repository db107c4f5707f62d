"""Plots BLEU against the source's length (Bahdanau et al. 2015, figure 2), for a finished sweep of translators.

    python experiments/before_transformers/quality_by_length.py SWEEP_WORKDIR SOURCE,TARGET OUT.png

The pairs are cut into five groups of equal size. Each line is an arm's mean over its seeds.
"""

import json
import sys
from pathlib import Path

import numpy as np
import sacrebleu
from matplotlib.figure import Figure

import tfx_jax


def main(workdir: str, spec: str, out: str) -> None:
    pairs = np.array(sorted(tfx_jax.read(spec, "pair"), key=lambda pair: len(pair[0].split())), object)
    groups = np.array_split(np.arange(len(pairs)), 5)
    lengths = [np.mean([len(source.split()) for source in pairs[group, 0]]) for group in groups]
    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "words in the source", "ylabel": "BLEU"})
    for arm, runs in json.loads(Path(workdir, "sweep.json").read_bytes())["runs"].items():
        by_seed = [np.array(tfx_jax.load(Path(workdir, run)).generate(pairs[:, 0]), object) for run in runs]
        scores = [
            np.mean(
                [
                    sacrebleu.corpus_bleu(list(texts[group]), [list(pairs[group, 1])], force=True).score
                    for texts in by_seed
                ]
            )
            for group in groups
        ]
        axes.plot(lengths, scores, marker="o", label=arm)
        print(arm, np.round(scores, 1))
    axes.legend(frameon=False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
