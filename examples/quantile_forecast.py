"""Train a small quantile forecaster, and score it for each horizon from a stream of batches.

The data is the monthly surface temperature of the Pacific off Peru, 1950 to 2010, from NOAA, as
shipped with statsmodels. From the last year, the model forecasts five quantiles of each of the next
six months.
"""

from functools import partial

import torch
from statsmodels.datasets import elnino
from torch.nn import functional

import xpmetrics as xm

LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)
HISTORY, HORIZONS = 12, 6
TRAINING_MONTHS = 12 * 42

series = torch.tensor(elnino.load_pandas().data.drop(columns="YEAR").to_numpy()).float().ravel()
usual = series[:TRAINING_MONTHS].reshape(-1, 12).mean(0).repeat(len(series) // 12)


def windows(values: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Return the past and the future of each month from which a forecast starts."""
    return values.unfold(0, HISTORY + HORIZONS, 1).split([HISTORY, HORIZONS], dim=1)


past_anomaly, _ = windows(series - usual)
_, y_true = windows(series)
_, usual_ahead = windows(usual)
# No month is a target in both.
training = torch.arange(TRAINING_MONTHS - HISTORY - HORIZONS + 1)
test = torch.arange(TRAINING_MONTHS - HISTORY, len(y_true))

slopes = torch.zeros(HORIZONS * len(LEVELS), HISTORY, requires_grad=True)
offsets = torch.zeros(HORIZONS * len(LEVELS), requires_grad=True)


def forecast(rows: torch.Tensor) -> torch.Tensor:
    """Return quantiles of shape (rows, horizons, levels)."""
    anomaly = functional.linear(past_anomaly[rows], slopes, offsets)
    return usual_ahead[rows, :, None] + anomaly.reshape(-1, HORIZONS, len(LEVELS))


for step_size in torch.linspace(3, 0, 300):
    loss = xm.mean_quantile_loss(y_true[training], forecast(training), levels=LEVELS)
    gradients = torch.autograd.grad(loss, (slopes, offsets))
    with torch.no_grad():
        slopes -= step_size * gradients[0]
        offsets -= step_size * gradients[1]

metrics = {
    "loss": partial(xm.mean_quantile_loss, levels=LEVELS),
    "interval score": partial(xm.weighted_interval_score, levels=LEVELS),
    "coverage": partial(xm.quantile_coverage, levels=LEVELS),
}
# The horizons are the outputs, so "raw_values" gives a score for each.
accumulator = xm.Accumulator(metrics, multioutput="raw_values")
for batch in test.split(32):
    accumulator.update(y_true[batch], forecast(batch))
scores = accumulator.compute()

print("Months ahead  Quantile loss  Interval score  Coverage at", *LEVELS)
for months, (loss, interval, coverage) in enumerate(zip(*scores.values(), strict=True), 1):
    print(f"{months:12}  {loss:13.3f}  {interval:14.3f} ", *[f"{share:.2f}" for share in coverage])
