import os

# Keras reads this once, so its other back end needs a second run with KERAS_BACKEND=torch.
os.environ.setdefault("KERAS_BACKEND", "jax")
os.environ["HF_HUB_OFFLINE"] = "1"
