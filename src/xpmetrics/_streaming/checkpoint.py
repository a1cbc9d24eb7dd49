"""The stored form of an accumulator: plain Python values, described in docs/checkpoints.md."""

import base64
import json
import zlib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from xpmetrics._engines import engine_for
from xpmetrics._inputs.labels import Labels
from xpmetrics._inputs.names import MULTIOUTPUT, TRAINING
from xpmetrics._metric import Recipe
from xpmetrics._requests import Bindings
from xpmetrics._streaming import samples
from xpmetrics._streaming.samples import Kept
from xpmetrics._streaming.snapshot import to_host
from xpmetrics._streaming.stream import State
from xpmetrics._streaming.streams import Streams
from xpmetrics._typing import Array, Arrays

FORMAT = "xpmetrics.Accumulator"
VERSION = 2


def identify(bindings: Bindings) -> dict[str, str]:
    """Spell each metric as a call, with the keywords that change its value for an output."""
    return {
        str(key): f"{recipe.name}({', '.join(_spelled(recipe, keywords))})"
        for key, (recipe, keywords) in bindings.items()
    }


def _spelled(recipe: Recipe, keywords: dict[str, Any]) -> list[str]:
    spelled = []
    for name, value in sorted(keywords.items()):
        if name in recipe.per_sample and value is not None:
            engine = engine_for({name: value})
            array = engine.read({name: value})[name]
            if engine.owns(array):
                array = engine.to_host(engine.xp.astype(array, engine.widest_float(array)))
            if name == TRAINING:  # whose steps matter, however large its offset
                array = np.diff(np.asarray(array, np.float64).ravel(), prepend=0)
            # As float32, the same array has the same digest in every library.
            digest = zlib.crc32((np.asarray(array, np.float32) + 0).astype("<f4").tobytes())
            spelled.append(f"{name}=#{digest:08x}")
        elif name != MULTIOUTPUT and value != recipe.defaults.get(name):
            spelled.append(f"{name}={_plain(value)!r}")
    return spelled


def _plain(option: Any) -> Any:
    """Give equal options, such as 2 and `numpy.float32(2)`, one spelling."""
    if isinstance(option, tuple):
        return tuple(map(_plain, option))
    option = np.asarray(option).item()
    return int(option) if isinstance(option, float) and option.is_integer() else option


def check_same_metrics(what: str, found: object, expected: dict[str, str]) -> None:
    if found != expected:
        raise ValueError(
            f"{what} has the metrics {found}, but this accumulator has {expected}. "
            "Build both with the same metrics."
        )


class Content(NamedTuple):
    """All that an accumulator knows of its batches."""

    state: State | None = None
    kept: Kept = ()
    narrow: bool = True  # whether all the data was at most float32
    labels: Labels = {}  # noqa: RUF012 (never changed in place)


def write(metrics: dict[str, str], held: Content, streams: Streams) -> dict[str, Any]:
    fields = to_host(held.state) if held.state else {}
    stream = streams.of(fields)
    content = {
        "format": FORMAT,
        "version": VERSION,
        "metrics": dict(metrics),
        "num_groups": stream.groups or None,
        "outputs": list(stream.outputs(fields)) if fields else None,
        "labels": deepcopy(held.labels),
        "precision": "float32" if held.narrow else "float64",
        "fields": {name: array.ravel().tolist() for name, array in fields.items()},
        "samples": {
            part.prefix: [_encoded(chunk) for chunk in samples.compacted(chunks)]
            for part, chunks in zip(stream.parts, held.kept, strict=False)
            if chunks
        },
    }
    return {**content, "checksum": _checksum(content)}


def read(checkpoint: object, metrics: dict[str, str], streams: Streams) -> Content:
    """Return what a checkpoint of any version holds, on the host."""
    if not isinstance(checkpoint, Mapping) or checkpoint.get("format") != FORMAT:
        raise ValueError(
            f"state_dict is not an Accumulator's: found {checkpoint!r:.60}. "
            "Pass what `Accumulator.state_dict` returned."
        )
    version = checkpoint.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"state_dict has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade xpmetrics."
        )
    content = {key: value for key, value in checkpoint.items() if key != "checksum"}
    try:
        intact = _checksum(content) == checkpoint.get("checksum")
    except (TypeError, ValueError):
        intact = False
    if not intact:
        raise ValueError(
            "state_dict is damaged: its content does not match its checksum. "
            "Load it exactly as it was saved, or use an earlier one."
        )
    check_same_metrics("state_dict", content["metrics"], metrics)
    groups = content.get("num_groups") or 0
    check_same_groups("state_dict", groups, streams)
    state = {
        name: np.array(values, np.float64).reshape([groups] * bool(groups) + content["outputs"])
        for name, values in content["fields"].items()
    }
    stream = streams.of(state)
    if state:
        check_same_fields("state_dict", list(state), stream.fields)
        stream.check_weights_fit(tuple(content["outputs"]))
    stored = content.get("samples", {})
    kept = tuple(tuple(map(_decoded, stored.get(part.prefix, ()))) for part in stream.parts)
    narrow = content["precision"] == "float32"
    return Content(state or None, kept if stored else (), narrow, deepcopy(content["labels"]))


def check_same_groups(what: str, found: int, streams: Streams) -> None:
    if found != (expected := streams.plainest.groups):
        raise ValueError(
            f"{what} has num_groups={found or None}, but this accumulator has {expected or None}."
        )


def check_same_fields(what: str, found: list[str], expected: list[str]) -> None:
    if differing := sorted(set(found) ^ set(expected)):
        raise ValueError(
            f"{what} has metrics of the same names but other statistics: it differs in "
            f"{differing}. Give both the same definitions and the same per-sample arguments."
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
