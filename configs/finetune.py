"""A task head on a trained model: give `init` and `data.train`. The schedule is BERT's (Devlin et al. 2019, A.3).

The rate suits the small models that one pre-trains oneself. For a model of BERT-base's size, use 2e-5 to 5e-5.
Without `init`, a small encoder learns the task from scratch.
"""

from ml_collections import ConfigDict

from tfx_jax import new_config, variant

SHARED = {
    "model.architecture": "encoder",
    "model.dropout": 0.1,
    "data.holdout": 0.1,
    "data.length": 128,
    "train.epochs": 3,
    "train.batch_size": 8,  # Rows, each of which holds as many examples as fit.
    "optimizer.schedule": "linear",
    "optimizer.learning_rate": 3e-4,
    "optimizer.warmup_steps": 50,
    "optimizer.beta2": 0.999,
    "optimizer.weight_decay": 0.01,
}
VARIANTS = {
    "classify": {"train.best_metric": "accuracy"},
    "regress": {"train.best_metric": "pearson"},
    "tag": {"train.best_metric": "f1"},
    "qa": {"train.best_metric": "f1", "data.length": 384},
    "seq2seq": {"train.best_metric": "loss", "model.architecture": "encoder_decoder", "decoding.beams": 4},
}


def get_config(task: str = "classify") -> ConfigDict:
    return new_config(None, SHARED, variant(VARIANTS, task), {"objective.name": task})
