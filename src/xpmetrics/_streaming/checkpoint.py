"""The stored form of an accumulator: plain Python values, described in docs/checkpoints.md."""

import base64
import json
import zlib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from xpmetrics._engines import engine_for
from xpmetrics._streaming import identity, labels, samples
from xpmetrics._streaming.axes import ResolvedAxes
from xpmetrics._streaming.labels import Labels
from xpmetrics._streaming.samples import Kept
from xpmetrics._streaming.snapshot import to_host
from xpmetrics._streaming.stream import State, Stream
from xpmetrics._streaming.streams import Streams
from xpmetrics._typing import Array, Arrays

FORMAT = "xpmetrics.Accumulator"
WINDOW_FORMAT = "xpmetrics.Accumulator with a window"
NAMED_FORMAT = "xpmetrics.Accumulator with named axes"
_VERSIONS = {FORMAT: 3, WINDOW_FORMAT: 1, NAMED_FORMAT: 1}


class Content(NamedTuple):
    """All that an accumulator knows of its batches."""

    state: State | None = None
    kept: Kept = ()
    is_float32_or_less: bool = True  # whether all the data was at most float32
    labels: Labels = ()
    axes: ResolvedAxes | None = None
    leading: tuple[str, ...] = ()  # as in `Demands`
    # The first invalid value. It is empty if there was none, and None if a batch was not searched.
    fault: str | None = ""


def write(held: Content, streams: Streams) -> dict[str, Any]:
    fields = to_host(held.state) if held.state else {}
    stream = streams.of(fields)
    content = {
        "metrics": deepcopy(streams.identity),
        "num_groups": stream.groups or None,
        "axes": held.axes and held.axes._asdict() | {"samples": list(held.axes.samples)},
        "leading": list(held.leading),
        "outputs": list(stream.outputs(fields)) if fields else None,
        "labels": list(map(json.loads, held.labels)),
        "precision": "float32" if held.is_float32_or_less else "float64",
        "fault": held.fault,
        "fields": {name: array.ravel().tolist() for name, array in fields.items()},
        "samples": {
            part.prefix: [_encoded(chunk) for chunk in samples.compacted(chunks)]
            for part, chunks in zip(stream.parts, held.kept, strict=False)
            if chunks
        },
    }
    return with_checksum(FORMAT, content)


def with_checksum(format_name: str, content: dict[str, Any]) -> dict[str, Any]:
    content = {"format": format_name, "version": _VERSIONS[format_name], **content}
    return {**content, "checksum": _checksum(content)}


def read(checkpoint: object, streams: Streams, what: str = "state_dict") -> Content:
    """Return what a checkpoint of any version holds, on the host."""
    content = verified_content(checkpoint)
    if content["version"] < 3:
        identity.check_metrics_of_version_2(what, content["metrics"], streams.bindings)
        held = Content(labels=labels.from_version_2(content["labels"]), fault=None)
    else:
        identity.check_same_metrics(what, content["metrics"], streams.identity)
        axes = content["axes"]
        held = Content(
            labels=tuple([json.dumps(each, sort_keys=True) for each in content["labels"]]),
            axes=axes and ResolvedAxes(axes["rank"], tuple(axes["samples"]), axes["rows"]),
            leading=tuple(content["leading"]),
            fault=content["fault"],
        )
    groups = content.get("num_groups") or 0
    check_same_groups(what, groups, streams)
    streams.axes.check_same(what, held.axes)
    state = {
        name: np.array(values, np.float64).reshape([groups] * bool(groups) + content["outputs"])
        for name, values in content["fields"].items()
    }
    stream = streams.of(state)
    if state:
        check_same_fields(what, list(state), stream)
        stream.check_usable()
        stream.check_weights_fit(tuple(content["outputs"]))
    stored = content.get("samples", {})
    kept = tuple(tuple(map(_decoded, stored.get(part.prefix, ()))) for part in stream.parts)
    is_float32_or_less = content["precision"] == "float32"
    return held._replace(
        state=state or None, kept=kept if stored else (), is_float32_or_less=is_float32_or_less
    )


def write_window(length: int, batches: list[Content], streams: Streams) -> dict[str, Any]:
    # An empty window stores one empty batch, so that its metrics can be checked on loading.
    written = [write(held, streams) for held in batches or [Content()]]
    return with_checksum(WINDOW_FORMAT, {"window": length, "batches": written})


def read_window(checkpoint: object, length: int, streams: Streams) -> list[Content]:
    """Return what each batch left, oldest first."""
    batches = [read(each, streams) for each in verified_content(checkpoint, length)["batches"]]
    return [held for held in batches if held.state is not None]


def verified_content(
    checkpoint: object, window: int | None = None, has_names: bool = False
) -> dict[str, Any]:
    if not isinstance(checkpoint, Mapping) or checkpoint.get("format") not in list(_VERSIONS):
        raise ValueError(
            f"state_dict is not an Accumulator's: found {checkpoint!r:.60}. "
            "Pass what `Accumulator.state_dict` returned."
        )
    version, known = checkpoint.get("version"), _VERSIONS[checkpoint["format"]]
    if isinstance(version, int) and version > known:
        raise ValueError(
            f"state_dict has format version {version}, and this release reads up to {known}. "
            "Upgrade xpmetrics."
        )
    content = {key: value for key, value in checkpoint.items() if key != "checksum"}
    try:
        intact = _checksum(content) == checkpoint.get("checksum")
    except TypeError, ValueError:
        intact = False
    if not intact:
        raise ValueError(
            "state_dict is damaged: its content does not match its checksum. "
            "Load it exactly as it was saved, or use an earlier one."
        )
    if (content["format"] == NAMED_FORMAT) != has_names:
        theirs, ours = ("position", "name") if has_names else ("name", "position")
        raise ValueError(
            f"state_dict has its axes by {theirs}, but this accumulator has them by {ours}. "
            "Build both with the same axes."
        )
    if content.get("window") != window:
        raise ValueError(
            f"state_dict has window={content.get('window')}, but this accumulator has {window}. "
            "Build both with the same window."
        )
    return content


def check_same_groups(what: str, found: int, streams: Streams) -> None:
    if found != (expected := streams.default_stream.groups):
        raise ValueError(
            f"{what} has num_groups={found or None}, but this accumulator has {expected or None}. "
            "Build both with the same num_groups."
        )


def check_same_fields(what: str, found: list[str], stream: Stream) -> None:
    if stream.is_by_rows and not any(["rows/" in name or "pooled/" in name for name in found]):
        raise ValueError(
            f"{what} joined its batches along a sample axis, but this accumulator scores each row "
            "by itself. To open it, pass that sample axis as `batch_axis`."
        )
    if differing := sorted({name.rpartition(".")[0] for name in set(found) ^ set(stream.fields)}):
        raise ValueError(
            f"{what} has metrics of the same names but other statistics: it differs in "
            f"{differing}. Give both the same definitions, per-sample arguments and multioutput."
        )


def _encoded(chunk: Arrays) -> dict[str, Any]:
    def encode(array: Array) -> dict[str, Any]:
        data = base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()
        return {"dtype": array.dtype.name, "shape": list(array.shape), "data": data}

    engine = engine_for(chunk)
    return {name: encode(engine.to_host(array)) for name, array in chunk.items()}


def _decoded(stored: dict[str, Any]) -> Arrays:
    def decode(dtype: str, shape: list[int], data: str) -> Array:
        little_endian = np.dtype(dtype).newbyteorder("<")
        return np.frombuffer(base64.b64decode(data), little_endian).astype(dtype).reshape(shape)

    return {name: decode(**array) for name, array in stored.items()}


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
