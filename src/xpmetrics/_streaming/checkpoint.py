"""The stored form of an accumulator: plain Python values, described in docs/checkpoints.md."""

import json
import zlib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from xpmetrics._engines import engine_for
from xpmetrics._inputs.labels import Labels
from xpmetrics._inputs.names import BASELINE, MULTIOUTPUT
from xpmetrics._requests import Bindings
from xpmetrics._streaming.stream import State, Streams

FORMAT = "xpmetrics.Accumulator"
VERSION = 1


def identify(bindings: Bindings) -> dict[str, str]:
    """Spell each metric as a call, with the keywords that change its value for an output."""
    return {
        str(key): f"{function.__name__}({', '.join(_spelled(function, keywords))})"
        for key, (function, keywords) in bindings.items()
    }


def _spelled(function: Any, keywords: dict[str, Any]) -> list[str]:
    spelled = []
    for name, value in sorted(keywords.items()):
        if name == BASELINE and value is not None:
            engine = engine_for({name: value})
            array = engine.read({name: value})[name]
            if engine.owns(array):
                array = engine.to_host(engine.xp.astype(array, engine.xp.float32))
            # As float32, the same baseline has the same digest in every library.
            digest = zlib.crc32((np.asarray(array, np.float32) + 0).astype("<f4").tobytes())
            spelled.append(f"{name}=#{digest:08x}")
        elif name != MULTIOUTPUT and value != function.__kwdefaults__.get(name):
            spelled.append(f"{name}={np.asarray(value).item()!r}")
    return spelled


def check_same_metrics(what: str, found: object, expected: dict[str, str]) -> None:
    if found != expected:
        raise ValueError(
            f"{what} has the metrics {found}, but this accumulator has {expected}. "
            "Build both with the same metrics."
        )


def write(
    metrics: dict[str, str], state: State | None, narrow: bool, labels: Labels
) -> dict[str, Any]:
    """Return the checkpoint of a state on the host."""
    fields = state or {}
    content = {
        "format": FORMAT,
        "version": VERSION,
        "metrics": dict(metrics),
        "outputs": list(next(iter(fields.values())).shape) if fields else None,
        "labels": deepcopy(labels),
        "precision": "float32" if narrow else "float64",
        "fields": {name: array.ravel().tolist() for name, array in fields.items()},
    }
    return {**content, "checksum": _checksum(content)}


def read(
    checkpoint: object, metrics: dict[str, str], streams: Streams
) -> tuple[State | None, bool, Labels]:
    """Return the state on the host, whether its data was at most float32, and its labels."""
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
    state = {
        name: np.array(values, np.float64).reshape(content["outputs"])
        for name, values in content["fields"].items()
    }
    if state:
        streams.of(state).check_weights_fit(tuple(content["outputs"]))
    return state or None, content["precision"] == "float32", deepcopy(content["labels"])


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
