"""Read the `groups` of a call as codes, with the labels that they stand for."""

from typing import NamedTuple

import numpy as np

from xpmetrics._definitions.plan import first_field
from xpmetrics._engines import engine_for
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.groups import encode
from xpmetrics._inputs.labels import check_labels, is_labelled
from xpmetrics._inputs.layout import check_axis
from xpmetrics._inputs.names import MASK, WEIGHT
from xpmetrics._inputs.options import whole_number
from xpmetrics._typing import Array, ArrayLike, Axis, NanPolicy, Score

# Codes may be converted to float32, which holds integers exactly only up to this.
_MAX_GROUPS = 2**24


class Grouping(NamedTuple):
    labels: Array
    codes: ArrayLike


def check_num_groups(num_groups: int | None) -> int:
    """Return the number of groups, or 0 for none."""
    if num_groups is None:
        return 0
    number = whole_number("num_groups", num_groups, 1, "the number of groups, as a static value")
    if number > _MAX_GROUPS:
        raise ValueError(f"num_groups is {number}, but may be at most {_MAX_GROUPS}.")
    return number


def _cannot_read(situation: str) -> TypeError:
    return TypeError(
        f"Finding the distinct labels means reading them, which is not possible {situation}. "
        "Pass them on the host, or for groups pass codes from 0 and `num_groups`."
    )


def with_labels(scores: dict[str, Score], count: int, labels: Array = None) -> dict[str, Score]:
    """Add the groups' labels under the key "group". By default they are the codes from 0."""
    if not count:
        return scores
    if labels is None:
        like = first_field(next(iter(scores.values())))
        engine = engine_for({"like": like})
        labels = engine.xp.arange(count, device=engine.device(like))
    return {"group": labels, **scores}


def read_labels(
    name: str,
    source: ArrayLike,
    data: dict[str, ArrayLike],
    axis: Axis,
    nan_policy: NanPolicy,
) -> Grouping:
    """Encode any labels on the host. Under nan_policy="omit", nulls are masked."""
    engine, source = engine_for({name: source}), in_memory(source)
    if is_labelled(source):
        check_labels({**data, name: source}, check_axis(axis))
    if engine.owns(source):
        engine.check_readable([source], _cannot_read)
    labels, codes = encode(name, engine.to_host(source) if engine.owns(source) else source)
    if codes.size and codes.min() < 0:
        if not len(labels):
            raise ValueError(f"{name} holds only nulls. Give the samples labels.")
        if nan_policy == "omit":
            codes = np.ma.masked_less(codes, 0)
        elif MASK not in data and WEIGHT not in data:
            # A mask or weights might hide the null, so then it is left to the check of the codes.
            at = np.argwhere(codes < 0)[0].tolist()
            raise ValueError(
                f"{name} has a null at index {at[0] if len(at) == 1 else tuple(at)}. Give it a "
                "label, or drop such samples with a mask or nan_policy='omit'."
            )
    if engine.owns(source):
        labels = engine.keep(engine.from_host(labels, source))
    return Grouping(labels, codes)
