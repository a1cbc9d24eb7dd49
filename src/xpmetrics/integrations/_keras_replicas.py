"""Which of several copies of a Keras model is running: a PyTorch rank or a TensorFlow replica."""

from typing import Any, NamedTuple

import keras


class Replica(NamedTuple):
    number: Any = 0  # which TensorFlow gives as a tensor
    total: int = 1
    # Whether a variable becomes the sum of what all the replicas assign to it.
    sums_assignments: bool = False


def current_replica() -> Replica:
    """JAX has none, because it runs one program over all its devices."""
    backend = keras.config.backend()
    if backend == "torch":
        from torch import distributed

        if distributed.is_available() and distributed.is_initialized():
            return Replica(distributed.get_rank(), distributed.get_world_size())
    elif backend == "tensorflow":
        from tensorflow import distribute

        if (total := distribute.get_strategy().num_replicas_in_sync) > 1:
            if (context := distribute.get_replica_context()) is None:  # outside `strategy.run`
                return Replica(0, total)
            return Replica(context.replica_id_in_sync_group, total, sums_assignments=True)
    return Replica()
