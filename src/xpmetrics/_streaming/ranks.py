"""Join what the accumulators of all torch.distributed ranks hold."""

from typing import Any

from xpmetrics._engines import torch_ranks
from xpmetrics._streaming import checkpoint
from xpmetrics._streaming.checkpoint import Content
from xpmetrics._streaming.merging import merged, moved
from xpmetrics._streaming.streams import Streams


def over_ranks(streams: Streams, held: Content, process_group: Any) -> Content:
    like = next(iter((held.state or {}).values()), None)
    device_type = getattr(getattr(like, "device", None), "type", None)
    own = checkpoint.write(held, streams), device_type, torch_ranks.mesh_of(like)
    checkpoints, device_types, meshes = zip(*torch_ranks.gather(own, process_group), strict=True)
    total = Content()
    for rank, (stored, mesh) in enumerate(zip(checkpoints, meshes, strict=True)):
        if mesh and mesh in meshes[:rank]:  # each rank of a mesh has the samples of them all
            continue
        part = checkpoint.read(stored, streams, f"Rank {rank}")
        try:
            total = merged(streams, total, part)
        except ValueError as error:
            raise ValueError(f"Rank {rank} does not fit the ranks before it. {error}") from None
    # A rank that saw no tensor returns tensors too, on the same type of device as the others.
    if device_type is None and any(device_types):
        like = torch_ranks.tensor_on(next(filter(None, device_types)))
    return total if like is None else moved(total, like)
