"""One of two ranks that train and evaluate on rows that do not divide between them."""

from functools import partial

import torch

import xpmetrics as xm
from tests.integrations.support import join_ranks, leave_ranks, make_data, one_shot
from tests.integrations.transformers_model import Stepwise, make_trainer
from xpmetrics.integrations.transformers import ComputeMetrics


def main():
    _, folder = join_ranks()
    x, y, _ = map(torch.from_numpy, make_data())
    rows = [{"x": features, "labels": label} for features, label in zip(x, y, strict=True)]
    # Unlike R², its adjusted form would show if the gathered rows were counted on both ranks.
    adjusted = partial(xm.adjusted_r2_score, n_predictors=3)
    for batched in (False, True):
        model, compute = Stepwise(3, 1), ComputeMetrics({"r2": adjusted})
        trainer = make_trainer(model, rows, compute, folder, batch_eval_metrics=batched)
        assert trainer.args.world_size == 2
        trainer.train()
        assert trainer.evaluate()["eval_r2"] == one_shot(adjusted, y, model(x, y)["logits"])
    leave_ranks()


if __name__ == "__main__":
    main()
