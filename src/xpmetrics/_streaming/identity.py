"""Describe metrics exactly enough that the state of one is never taken for another's."""

import zlib
from contextlib import suppress
from typing import Any

import numpy as np

from xpmetrics._calls.metric_lists import Bindings, Request
from xpmetrics._calls.one_shot import score_together
from xpmetrics._calls.recipe import Recipe, as_option
from xpmetrics._definitions.probes import comparable, fingerprint, ordinary_samples
from xpmetrics._engines import as_host_data, engine_for
from xpmetrics._engines.host.engine import HOST
from xpmetrics._engines.host.floats import exact_floats
from xpmetrics._inputs.groups import encode
from xpmetrics._inputs.names import LOW, MISSING, MULTIOUTPUT, TRAIN_GROUPS, TRAINING
from xpmetrics._statistics.pairs import Pair
from xpmetrics._typing import ArrayLike

# By result key, the description that docs/checkpoints.md gives for `metrics`.
type Identity = dict[str, dict[str, Any]]

# Libraries differ in the last digits of logarithms and their like.
_FINGERPRINT_TOLERANCE = 1e-7


def identify(bindings: Bindings, requests: dict[str, Request], holds_scores: bool) -> Identity:
    """Describe each metric. Its formula matters only to a state that holds scores."""
    identity = {}
    for key, (recipe, keywords) in bindings.items():
        options = sorted({**recipe.defaults, **keywords}.items())
        entry: dict[str, Any] = {
            "function": recipe.name,
            "options": {n: _as_text(recipe, n, value) for n, value in options if n != MULTIOUTPUT},
        }
        if not recipe.is_built_in:
            entry["terms"] = fingerprint(requests[key].definition)
            entry["scores"] = _scores_of_probe(requests[key]) if holds_scores else []
        identity[str(key)] = entry
    return identity


def check_same_metrics(what: str, found: Identity, expected: Identity) -> None:
    if found.keys() != expected.keys() or not all(
        [_have_same_call(found[key], expected[key]) for key in found]
    ):
        raise _other_metrics(what, _as_calls(found), _as_calls(expected))
    for key, entry in found.items():
        for probe in ("terms", "scores"):
            theirs, ours = entry.get(probe), expected[key].get(probe)
            if theirs and ours and not _are_close(theirs, ours):
                raise ValueError(
                    f"{what} has the metrics {_as_calls(found)} too, but its {key!r} is defined "
                    "otherwise: it gives other values for the same samples. Use one definition."
                )


def _have_same_call(a: dict[str, Any], b: dict[str, Any]) -> bool:
    # A metric may have gained an option since. If that changes its term, the fingerprint differs.
    shared = a["options"].keys() & b["options"].keys()
    return a["function"] == b["function"] and all(
        [a["options"][name] == b["options"][name] for name in shared]
    )


def _are_close(a: list[float], b: list[float]) -> bool:
    return len(a) == len(b) and np.allclose(a, b, rtol=0, atol=_FINGERPRINT_TOLERANCE)


def _as_calls(identity: Identity) -> dict[str, str]:
    return {key: _as_call(entry["function"], entry["options"]) for key, entry in identity.items()}


def _as_call(function: str, options: dict[str, str]) -> str:
    return f"{function}({', '.join([f'{name}={text}' for name, text in options.items()])})"


def _other_metrics(what: str, found: object, expected: object) -> ValueError:
    return ValueError(
        f"{what} has the metrics {found}, but this accumulator has {expected}. "
        "Build both with the same metrics."
    )


def _as_text(recipe: Recipe, name: str, value: Any) -> str:
    if name == TRAIN_GROUPS and isinstance(value, str):  # one history, as without the keyword
        value = None
    if name not in recipe.per_sample or value is None or isinstance(value, str):
        return repr(_plain(as_option(name, value)))
    engine = engine_for({name: value})
    try:
        if engine.owns(value):
            engine.check_readable([value], LookupError)
    except LookupError:
        return "unreadable"
    value = as_host_data(name, value)
    if name == TRAIN_GROUPS:
        labels, codes = encode(name, value)
        value = np.append(labels.astype(np.float64) if labels.dtype.kind in "iufb" else [], codes)
    return _array_as_text(name, value)


@np.errstate(all="ignore")
def _array_as_text(name: str, value: ArrayLike) -> str:
    """Return a number as text, or a checksum of an array, the same for any library and dtype."""
    parts = HOST.read({name: value})
    number = exact_floats(parts[name], np.float64)
    high, low = number if isinstance(number, Pair) else (number, parts.get(name + LOW, 0.0))
    is_hidden = np.isnan(high) | parts.get(name + MISSING, False)
    table = np.where(is_hidden, np.nan, np.stack(np.broadcast_arrays(high, low))) + 0.0
    if high.size == 1 and not table[1].any():
        return repr(_plain(table[0].item()))
    shape = np.trim_zeros(np.subtract(high.shape, 1), "f")  # leading axes of length 1 add nothing
    return f"#{zlib.crc32(np.append(shape + 1, table).astype('<f8').tobytes()):08x}"


def _plain(option: Any) -> Any:
    """Give equal options, such as 2 and `numpy.float32(2)`, one spelling."""
    if isinstance(option, tuple):
        return tuple(map(_plain, option))
    option = np.asarray(option).item()
    return int(option) if isinstance(option, float) and option.is_integer() else option


def _scores_of_probe(request: Request) -> list[float]:
    definition = request.definition
    y_true, y_pred = ordinary_samples(definition)
    arguments = {"y_true": y_true, "y_pred": y_pred, **dict.fromkeys(request.arrays, y_true / 2)}
    with suppress(Exception):  # the probe may lie outside the domain, or the term need JAX
        (score,) = score_together(
            (definition,), (None,), arguments, 0, "propagate", definition.demands
        )
        return list(map(float, comparable(np.ravel(score))))
    return []


def check_metrics_of_version_2(what: str, found: object, bindings: Bindings) -> None:
    """Compare metrics as checkpoint versions 1 and 2 recorded them.

    Those left out options that had their default value, and took checksums of arrays in float32.
    """
    expected = {}
    for key, (recipe, keywords) in bindings.items():
        options = {}
        for name, value in sorted(keywords.items()):
            # All groups shared one history then.
            if name == MULTIOUTPUT or (name == TRAIN_GROUPS and isinstance(value, str)):
                continue
            if name in recipe.per_sample and value is not None:
                options[name] = _digest_of_version_2(name, value)
            elif value != recipe.defaults.get(name):
                options[name] = repr(_plain(value))
        expected[str(key)] = _as_call(recipe.name, options)
    if found != expected:
        raise _other_metrics(what, found, expected)


def _digest_of_version_2(name: str, value: ArrayLike) -> str:
    array = HOST.read({name: as_host_data(name, value)})[name]
    if name == TRAINING:
        array = np.diff(np.asarray(array, np.float64).ravel(), prepend=0)
    return f"#{zlib.crc32((np.asarray(array, np.float32) + 0).astype('<f4').tobytes()):08x}"
