import os

# Keras reads this once, so its other back end needs a second run with KERAS_BACKEND=torch.
os.environ.setdefault("KERAS_BACKEND", "jax")
# For models this small, threads only wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"
