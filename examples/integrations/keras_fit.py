"""Stop a Keras fit when R² stops rising. Set KERAS_BACKEND to jax or torch."""

import keras
import numpy as np

import xpmetrics as xm
from xpmetrics.integrations.keras import KerasMetric

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
x = rng.normal(size=(500, 3)).astype(np.float32)
y = (10_000 + x @ [1, -2, 0.5] + rng.normal(size=500)).astype(np.float32)

start = keras.initializers.Constant(10_000)
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, bias_initializer=start)])
model.compile("sgd", "mse", metrics=[KerasMetric(xm.r2_score)])
stop = keras.callbacks.EarlyStopping("val_r2_score", min_delta=0.01)
history = model.fit(x, y, epochs=50, validation_split=0.2, callbacks=[stop], verbose=0).history
score = history["val_r2_score"][-1]
print(f"R² {score:.4f} after {len(history['loss'])} epochs")
