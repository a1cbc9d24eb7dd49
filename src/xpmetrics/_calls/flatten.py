"""Split scores into the single numbers that a log can hold."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from xpmetrics._engines import engine_for, no_autograph
from xpmetrics._inputs.units import is_dataset, is_xarray
from xpmetrics._typing import Score


@no_autograph
def flatten_scores(
    scores: Mapping[str, Score],
    *,
    output_names: Iterable[Any] | None = None,
    group_names: Iterable[Any] | None = None,
    prefix: str = "",
) -> dict[str, Score]:
    """Return one number for each key, as loggers take them, without waiting for a device.

    A key is the prefix, the metric's key, and then any field, variable of a Dataset, group and
    output, joined by "_".

    Parameters
    ----------
    scores : dict
        As from `evaluate` or `compute`.
    output_names : sequence, optional
        A name for each output of the scores with `multioutput="raw_values"`, in C order. By
        default, their indices, or the coordinates of a DataArray.
    group_names : sequence, optional
        A name for each code from 0, as with `num_groups`. By default, groups go by their labels,
        which on an accelerator have to be fetched.
    prefix : str, optional

    Examples
    --------
    >>> y_true, y_pred = [[1, 10], [3, 20]], [[1, 12], [4, 20]]
    >>> scores = xm.evaluate(["mae"], y_true, y_pred, multioutput="raw_values")
    >>> xm.flatten_scores(scores, output_names=["logp", "pka"], prefix="val_")
    {'val_mae_logp': 0.5, 'val_mae_pka': 1.0}
    """
    if not isinstance(scores, Mapping):
        raise TypeError(
            f"scores must be a dict, but is a {type(scores).__name__}. Give the score a key, as in "
            "{'r2': score}."
        )
    outputs, groups = names_of("output", output_names), _groups(scores, group_names)
    flat: dict[str, Score] = {}
    has_outputs = False
    for key, score in _fields({k: v for k, v in scores.items() if k != "group"}, prefix):
        shape = tuple(getattr(score, "shape", ()))
        own = shape if groups is None else shape[1:]
        has_outputs = has_outputs or bool(own)
        labels = _labels(key, own, outputs)
        if outputs is None and is_xarray(score):
            labels = [list(map(str, score[name].values)) for name in score.dims[bool(groups) :]]
        parts = [[key], *([] if groups is None else [groups]), *labels]
        for names, number in zip(product(*parts), _numbers(score), strict=True):
            if (name := "_".join(names)) in flat:
                raise ValueError(f"Two scores would be logged as {name!r}. Rename one of them.")
            flat[name] = number
    if outputs is not None and not has_outputs:
        raise ValueError(
            "output_names is given, but every score is averaged over the outputs. Ask for "
            "multioutput='raw_values'."
        )
    return flat


def names_of(what: str, names: Iterable[Any] | None) -> tuple[str, ...] | None:
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable | None):
        raise TypeError(f"{what}_names must be a list of names, but is {names!r:.60}.")
    return None if names is None else tuple(map(str, names))


def _groups(scores: Mapping[str, Score], given: Iterable[Any] | None) -> Sequence[str] | None:
    names = names_of("group", given)
    if "group" not in scores:
        if names is not None:
            raise ValueError(
                "group_names is given, but the scores have no key 'group'. Leave it out, or "
                "compute the scores with `groups`."
            )
        return None
    labels = _without_names(scores["group"])
    engine = engine_for({"group": labels})
    if names is None:
        engine.check_readable([labels], _cannot_read)
        return list(map(str, engine.to_host(labels)))
    if not engine.is_on_cpu(labels):  # they are then taken to be all the codes
        if len(names) != labels.shape[0]:
            raise ValueError(
                f"group_names has {len(names)} names for {labels.shape[0]} groups. "
                "Give one name for each."
            )
        return names
    codes = engine.to_host(labels)
    if codes.dtype.kind not in "iu" or codes.min() < 0 or codes.max() >= len(names):
        raise ValueError(
            f"group_names names the codes from 0 to {len(names) - 1}, but the groups are "
            f"{codes!s:.80}. Leave it out to log them by their labels."
        )
    return [names[code] for code in codes]


def _cannot_read(situation: str) -> TypeError:
    return TypeError(f"The groups' labels cannot be read {situation}. Pass `group_names`.")


def _fields(scores: Mapping[str, Score], prefix: str) -> Iterator[tuple[str, Score]]:
    for key, score in scores.items():
        if hasattr(score, "_asdict"):
            yield from _fields(score._asdict(), f"{prefix}{key}_")
        elif is_dataset(score):
            yield from _fields(score, f"{prefix}{key}_")
        else:
            yield f"{prefix}{key}", score


def _labels(key: str, shape: tuple[int, ...], names: Sequence[str] | None) -> list[Sequence[str]]:
    if names is None or not shape:
        return [list(map(str, range(length))) for length in shape]
    if len(shape) > 1 and len(names) == prod(shape[:-1]) < prod(shape):  # levels or ranks
        return [names, *_labels(key, shape[-1:], None)]
    if len(names) != prod(shape):
        raise ValueError(
            f"output_names has {len(names)} names, but {key} has {prod(shape)} outputs. "
            "Give one name for each."
        )
    return [names]


def _without_names(score: Score) -> Score:
    """Return the array that a DataArray holds, or anything else as it is."""
    return score.data if is_xarray(score) else score


def _numbers(score: Score) -> Sequence[Score]:
    if not (getattr(score, "shape", ()) or is_xarray(score)):
        return [score]
    score = _without_names(score)
    engine = engine_for({"score": score})
    values = score if len(score.shape) == 1 else engine.xp.reshape(score, (-1,))
    numbers: Sequence[Score] = engine.xp.unstack(values) if engine.owns(score) else values.tolist()
    return numbers
