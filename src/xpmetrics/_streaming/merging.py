"""Merge the contents of two accumulators, which may be in different libraries or devices."""

from xpmetrics._engines import engine_for
from xpmetrics._engines.host.engine import HOST
from xpmetrics._streaming import checkpoint, faults, samples
from xpmetrics._streaming.checkpoint import Content
from xpmetrics._streaming.labels import join_labels
from xpmetrics._streaming.snapshot import from_host, to_host
from xpmetrics._streaming.stream import State
from xpmetrics._streaming.streams import Streams
from xpmetrics._typing import Array


def merged(streams: Streams, ours: Content, theirs: Content, what: str = "other") -> Content:
    if theirs.state is None:
        return ours
    streams.axes.check_same(what, theirs.axes)
    labels = join_labels(ours.labels, theirs.labels, what)
    stream = streams.of(theirs.state)
    checkpoint.check_same_fields(what, list(theirs.state), stream)
    stream.check_usable()
    stream.check_weights_fit(stream.outputs(theirs.state))
    state, kept = theirs.state, theirs.kept
    if ours.state is not None:
        if ours.state.keys() != state.keys():
            raise ValueError(
                "Only one of the accumulators had a baseline, or another optional array, with "
                "its batches. Give both one."
            )
        like = stream.example_array(state if engine_for(ours.state) is HOST else ours.state)
        state = stream.merge(_moved_to(ours.state, like), _moved_to(state, like))
        kept = stream.join_kept(samples.moved(ours.kept, like), samples.moved(kept, like))
    is_float32_or_less, axes = (
        ours.is_float32_or_less and theirs.is_float32_or_less,
        ours.axes or theirs.axes,
    )
    leading = tuple(sorted({*ours.leading, *theirs.leading}))
    fault = faults.first_of(ours.fault, theirs.fault)
    return Content(state, kept, is_float32_or_less, labels, axes, leading, fault)


def moved(held: Content, like: Array) -> Content:
    state = held.state and _moved_to(held.state, like)
    return held._replace(state=state, kept=samples.moved(held.kept, like))


def _moved_to(state: State, like: Array) -> State:
    """Return the state in the library and on the device of `like`."""
    array = next(iter(state.values()))
    source, target = engine_for({"state": array}), engine_for({"like": like})
    if (
        source.xp is target.xp
        and target.on_one_device(array, like)
        and array.dtype == target.widest_float(like)
    ):
        return state
    return from_host(to_host(state), target, like)
