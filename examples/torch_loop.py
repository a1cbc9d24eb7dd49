"""Train on padded sequences, and score each epoch's validation set.

Run it alone with `python`, or on several processes with
`torchrun --standalone --nproc-per-node 2 examples/torch_loop.py`. The scores are the same.
"""

import os

import torch
import torch.distributed as dist
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import xpmetrics as xm


def make_sequences(count: int, seed: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Return sequences of 3 to 19 steps, with three features and two targets."""
    generator = torch.Generator().manual_seed(seed)
    slopes = torch.tensor([[1.0, 0.5], [-2.0, 0.0], [0.0, 1.0]])
    sequences = []
    for length in torch.randint(3, 20, (count,), generator=generator).tolist():
        x = torch.randn(length, 3, generator=generator)
        sequences.append((x, x @ slopes + 0.5 * torch.randn(length, 2, generator=generator)))
    return sequences


def pad(sequences: list[tuple[torch.Tensor, torch.Tensor]]) -> tuple[torch.Tensor, ...]:
    x, y = (pad_sequence(list(part), batch_first=True) for part in zip(*sequences, strict=True))
    lengths = torch.tensor([len(steps) for steps, _ in sequences])
    return x, y, torch.arange(x.shape[1]) < lengths[:, None]


def main() -> torch.nn.Module:
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

    # Every rank trains the same tiny model, to keep this about the validation.
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    if ranks > 1:
        # What the first optimizer imports would keep an earlier group alive, to abort at exit.
        dist.init_process_group("gloo")  # "nccl" for CUDA

    training = DataLoader(make_sequences(200, seed=1), batch_size=16, collate_fn=pad)
    held_out = make_sequences(51, seed=2)
    # Each row goes to one rank. A DistributedSampler would repeat some to even out the ranks.
    sampler = range(rank, len(held_out), ranks)
    validation = DataLoader(held_out, batch_size=8, sampler=sampler, collate_fn=pad)
    metrics = xm.Accumulator({"r2": xm.r2_score, "mae": xm.mean_absolute_error}, axis=(0, 1))

    for epoch in range(3):
        for x, y, valid in training:
            optimizer.zero_grad()
            xm.mean_squared_error(y, model(x), mask=valid).backward()
            optimizer.step()

        metrics.reset()
        with torch.inference_mode():
            for x, y, valid in validation:
                metrics.update(y, model(x), mask=valid)
        scores = metrics.compute(sync=True)
        if rank == 0:
            print(f"epoch {epoch}: R² {scores['r2']:.4f}, MAE {scores['mae']:.4f}")

    if ranks > 1:
        dist.destroy_process_group()
    return model


if __name__ == "__main__":
    main()
