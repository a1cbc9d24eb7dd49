from tests.support.backends import TorchCuda, backends_named, fixture_over


class Waiting(TorchCuda):
    """These functions read their results back, so they may wait for the device."""

    def call(self, function, *arrays, **keywords):
        return function(*arrays, **keywords)


backend = fixture_over(
    [
        *backends_named("numpy", "numpy-pieces", "torch-cpu", "jax32", "strict"),
        Waiting("torch-cuda"),
    ]
)
