"""Score each image by itself, on its valid pixels and weighted by their area.

The images are tiles of the map of heights around Vancouver Island that Matplotlib ships. The
"model" restores each from a coarse copy, and only land counts.
"""

import torch
from matplotlib import cbook
from torch.nn import functional

import xpmetrics as xm

SIZE = 30


def tiles(field: torch.Tensor) -> torch.Tensor:
    """Cut a map into images of shape (images, 1, SIZE, SIZE)."""
    return field.unfold(0, SIZE, SIZE).unfold(1, SIZE, SIZE).reshape(-1, 1, SIZE, SIZE)


data = cbook.get_sample_data("topobathy.npz")
heights, latitude = torch.tensor(data["topo"]), torch.tensor(data["latitude"])
y_true = tiles(heights)
y_pred = functional.interpolate(functional.avg_pool2d(y_true, 3), SIZE, mode="bilinear")
is_land = y_true > 0
area = tiles(latitude.deg2rad().cos()[:, None].expand_as(heights))

# Axis 0 is no sample axis, so each batch brings new images. One without land is left out.
accumulator = xm.Accumulator(["r2", "rmse"], axis=(1, 2, 3), batch_axis=0)
for batch in torch.arange(len(y_true)).split(5):
    accumulator.update(y_true[batch], y_pred[batch], sample_weight=area[batch], mask=is_land[batch])
scores = accumulator.compute()
print(f"Over the images: mean R² {scores['r2']:.3f}, mean RMSE {scores['rmse']:.1f} m")
