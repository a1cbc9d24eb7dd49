"""Verify a gridded forecast by lead time, and map where it has skill.

The weather is simulated: each day keeps a share of the day before, and more of it in the tropics.
Pass a file name to save the map.
"""

import sys

import numpy as np
import xarray as xr

import xpmetrics as xm

rng = np.random.default_rng(0)
lat, lon = np.linspace(-80, 80, 17), np.arange(0, 360, 15)
memory = xr.DataArray(0.5 + 0.45 * np.cos(np.radians(lat)), {"lat": lat})
anomalies = rng.normal(size=(400, len(lat), len(lon)))
for day in range(1, len(anomalies)):
    anomalies[day] += memory.values[:, None] * anomalies[day - 1]
days = xr.date_range("2024-01-01", periods=len(anomalies))
weather = xr.DataArray(anomalies, {"time": days, "lat": lat, "lon": lon})

# Both forecasts have a dimension for the lead, which the observations lack.
lead = xr.DataArray([1, 2, 3, 5], {"lead": [1, 2, 3, 5]})
persistence = xr.concat([weather.shift(time=int(days)) for days in lead], lead)[:, 5:]
forecast = persistence * memory**lead
observed = weather[5:]

area = np.cos(np.radians(observed.lat))
by_lead = {"axis": ("time", "lat", "lon"), "sample_weight": area, "multioutput": "raw_values"}
scores = xr.Dataset(xm.evaluate(["rmse", "r2"], observed, forecast, **by_lead))
scores["skill"] = xm.skill_score("mse", observed, forecast, persistence, **by_lead)
print(scores.to_dataframe().round(3))

r2_map = xm.r2_score(observed, forecast, axis="time", multioutput="raw_values")
if sys.argv[1:] and __name__ == "__main__":
    r2_map.plot(col="lead", vmin=0, vmax=1).fig.savefig(sys.argv[1])
