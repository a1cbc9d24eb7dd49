"""One of two torch.distributed ranks that train a Keras model, each on half of the rows."""

import torch
from torch.utils.data import DataLoader, TensorDataset

import xpmetrics as xm
from tests_integrations.keras_model import make_model
from tests_integrations.support import join_ranks, leave_ranks, make_data, one_shot
from xpmetrics.integrations.keras import KerasMetric


def main():
    rank, _ = join_ranks()
    x, y, _ = map(torch.from_numpy, make_data())
    own = [slice(0, 63), slice(63, None)][rank]
    batches = DataLoader(TensorDataset(x[own], y[own, None]), batch_size=32)

    model = make_model(metrics=[KerasMetric(xm.r2_score)])
    history = model.fit(
        batches, validation_data=batches, epochs=2, shuffle=False, verbose=0
    ).history
    assert history["val_r2_score"][-1] == one_shot(xm.r2_score, y, model(x))
    leave_ranks()


if __name__ == "__main__":
    main()
