"""Timings beside the peers. Run `python -m benchmarks --help`."""

import torch

# torcheval 0.0.7 decorates functions with this as it is imported, and PyTorch no longer has it.
if not hasattr(torch.jit, "script"):
    torch.jit.script = lambda function: function
