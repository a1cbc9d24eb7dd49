"""Train one model on several targets with missing labels, using a metric as the loss.

The data is the World Bank's fertility rate of each country, as statsmodels ships it. The model
forecasts four later years from the rates of the 1980s, and some countries lack some years.
"""

import statsmodels.api as sm
import torch

import xpmetrics as xm

YEARS = ["1995", "2000", "2005", "2010"]
DECADE = [str(year) for year in range(1980, 1990)]

rates = sm.datasets.fertility.load_pandas().data.dropna(subset=["1982", "1987"])
known = rates[DECADE].interpolate(axis=1, limit_direction="both")
x, y = (torch.tensor(table.to_numpy(), dtype=torch.float32) for table in (known, rates[YEARS]))
print(f"{int(y.isnan().sum())} of {y.numel()} labels are missing")

torch.manual_seed(3)
training, validation = torch.randperm(len(x)).split([150, len(x) - 150])
x = (x - x[training].mean()) / x[training].std()
model = torch.nn.Linear(len(DECADE), len(YEARS))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

# A missing label is absent, but a NaN prediction would still show.
recent = xm.Accumulator(["rmse"], nan_policy="omit_target", window=20)
by_year = xm.Accumulator(["r2", "mae"], nan_policy="omit_target", multioutput="raw_values")
for epoch in range(1, 61):
    for rows in training[torch.randperm(len(training))].split(30):
        y_pred = model(x[rows])
        # Unlike the MSE, 1 - R² weighs each year alike, whatever its spread.
        loss = 1 - xm.r2_score(y[rows], y_pred, nan_policy="omit_target")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        recent.update(y[rows], y_pred)
    if epoch % 20 == 0:
        print(f"epoch {epoch}: RMSE of the last 20 batches {recent.compute()['rmse']:.3f}")

with torch.no_grad():
    for rows in validation.split(16):
        by_year.update(y[rows], model(x[rows]))
logs = xm.flatten_scores(by_year.compute(), output_names=YEARS, prefix="val_")
for name, score in logs.items():
    print(f"{name} {score:.3f}")
