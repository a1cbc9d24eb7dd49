"""One of two torch.distributed ranks that train a Keras model, each on half of the rows."""

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import xpmetrics as xm
from tests.integrations.keras_model import make_model
from tests.integrations.support import join_ranks, leave_ranks, make_data, one_shot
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

    # The sampler repeats one of these 103 rows, which with batches of 17 is a batch of its own.
    rows = TensorDataset(x, y[:, None])
    model.optimizer.learning_rate = 0.0
    expected = one_shot(xm.r2_score, y, model(x))
    for size in (17, 32):
        batches = DataLoader(rows, size, sampler=DistributedSampler(rows))
        history = model.fit(batches, validation_data=batches, shuffle=False, verbose=0).history
        assert history["r2_score"] == [expected]
        assert history["val_r2_score"] == [expected]
    with pytest.raises(RuntimeError, match="cannot tell which"):
        model.evaluate(DataLoader(rows, 32, sampler=DistributedSampler(rows), in_order=False))
    even = DistributedSampler(rows, shuffle=False, drop_last=True)
    score = model.evaluate(DataLoader(rows, 32, sampler=even, in_order=False), verbose=0)[1]
    assert score == one_shot(xm.r2_score, y[:102], model(x[:102]))
    leave_ranks()


if __name__ == "__main__":
    main()
