"""Exchange plain objects between the ranks of torch.distributed."""

import sys
from typing import Any

from xpmetrics._typing import Array


def count_ranks(process_group: Any) -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return 1
    ranks = int(distributed.get_world_size(process_group))
    if ranks < 0:
        raise ValueError("This rank is not in process_group. Call `compute` only on its members.")
    return ranks


def gather(own: Any, process_group: Any) -> list[Any]:
    """Return every rank's object, in the order of the ranks."""
    gathered = [None] * count_ranks(process_group)
    sys.modules["torch.distributed"].all_gather_object(gathered, own, group=process_group)
    return gathered


def mesh_of(array: Array) -> tuple[int, ...]:
    """Return the ranks that share a DTensor, and nothing for another array."""
    mesh = getattr(array, "device_mesh", None)
    return () if mesh is None else tuple(mesh.mesh.flatten().tolist())


def tensor_on(device_type: str) -> Array:
    """Return a tensor on this rank's current device of that type."""
    return sys.modules["torch"].zeros((), device=device_type)
