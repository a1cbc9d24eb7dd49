"""Turn labels on the host into sorted distinct labels and a code for each sample."""

from typing import Any

import numpy as np

from xpmetrics._inputs import frames
from xpmetrics._inputs.containers import NULL_TYPES
from xpmetrics._typing import Array, ArrayLike


def encode(name: str, source: ArrayLike) -> tuple[Array, Array]:
    """Return the labels and the codes, in which -1 stands for a null."""
    source = frames.in_memory(source)
    # pandas itself is best at encoding its categoricals, strings and nulls.
    if frames.is_pandas_extension(source):
        codes, labels = source.factorize()
        if getattr(source.dtype, "ordered", False):
            order = labels.argsort()
            return np.asarray(labels)[order], renumbered(order.argsort(), codes)
        labels, places = encode(name, np.asarray(labels))
        return labels, renumbered(places, codes)
    if (table := frames.as_table(source)) is not None:
        return _encode_table(name, table)
    values = np.asanyarray(source)
    # NumPy would round long integers beside a NaN, and turn numbers beside text into text.
    if isinstance(source, list | tuple) and values.dtype.kind in "USf":
        values = np.array(source, object)
    if values.ndim == 0:
        raise TypeError(f"{name} must hold a label for each sample, but is {source!r:.60}.")
    if np.ma.is_masked(values):
        return _encode_with_nulls(name, np.ma.compressed(values), np.ma.getmaskarray(values))
    encoder = _ENCODERS.get(values.dtype.kind, _by_sorting)
    labels, codes = encoder(name, np.asarray(values).ravel())
    return labels, codes.reshape(values.shape)


def places_among(labels: Array, known: Array) -> Array:
    """Return where each label is among the known ones, or -1."""
    if labels.dtype.kind == known.dtype.kind == "M":  # whose resolutions may differ
        labels, known = np.split(np.concatenate([labels, known]), [len(labels)])
    if labels.dtype == known.dtype and np.array_equal(labels, known):
        return np.arange(len(labels))
    places = {label: i for i, label in enumerate(known.tolist())}
    return np.array([places.get(label, -1) for label in labels.tolist()], np.intp)


def _encode_table(name: str, table: frames.Table) -> tuple[Array, Array]:
    columns = frames.columns_of(table)
    if len(columns) > 1:
        if not any([column.null_count() for column in columns]):
            return encode(name, table.to_numpy())
        return encode(name, np.array([column.to_list() for column in columns], object).T)
    (series,) = columns
    if series.null_count():  # which would turn long integers into rounded floats
        labels, codes = _encode_with_nulls(
            name, series.drop_nulls().to_numpy(), series.is_null().to_numpy()
        )
    else:
        labels, codes = encode(name, series.to_numpy())
    if (categories := frames.ordered_categories(series)) is not None:
        rank = {label: i for i, label in enumerate(categories)}
        order = np.argsort([rank[label] for label in labels.tolist()])
        labels, codes = labels[order], renumbered(order.argsort(), codes)
    return labels, codes if frames.is_series(table) else codes[:, None]


def _encode_with_nulls(name: str, present: Array, is_null: Array) -> tuple[Array, Array]:
    codes = np.full(is_null.shape, -1)
    labels, codes[~is_null] = encode(name, present)
    return labels, codes


def renumbered(places: Array, codes: Array) -> Array:
    """Give each code its new place. A null stays -1."""
    return np.append(places, -1)[codes]


def _by_sorting(name: str, values: Array) -> tuple[Array, Array]:
    labels, codes = np.unique(values, return_inverse=True)
    if len(labels) and labels[-1] != labels[-1]:  # NaN and NaT come last
        return labels[:-1], np.where(codes == len(labels) - 1, -1, codes)
    return labels, codes


def _by_counting(name: str, values: Array) -> tuple[Array, Array]:
    if not values.size:
        return _by_sorting(name, values)
    lowest, highest = int(values.min()), int(values.max())
    if highest - lowest > values.size or highest >= 2**63:
        return _by_sorting(name, values)
    offsets = values.astype(np.intp, copy=False)
    offsets = offsets - lowest if lowest else offsets
    occurs = np.zeros(highest - lowest + 1, bool)
    # Often the first samples show every label, and the rest need not be read.
    for part in np.split(offsets, [32 * len(occurs)]):
        if not occurs.all():
            occurs[part] = True
    labels = (np.flatnonzero(occurs) + lowest).astype(values.dtype)
    return labels, offsets if occurs.all() else (occurs.cumsum() - 1).take(offsets)


def _by_hashing(name: str, values: Array) -> tuple[Array, Array]:
    items = values.tolist()
    try:
        places: dict[Any, int] = dict.fromkeys(items, -1)
        labels = list(places)
        if set(map(type, labels)) != {str}:  # text is never null
            labels = [x for x in labels if type(x).__name__ not in NULL_TYPES and x == x]
        labels.sort()
    except TypeError as error:
        raise TypeError(
            f"{name} holds labels that cannot be sorted ({error}). "
            "Give each sample one label, all of one type."
        ) from None
    places.update(zip(labels, range(len(labels)), strict=True))
    codes = np.fromiter(map(places.__getitem__, items), np.intp, len(items))
    return np.fromiter(labels, object, len(labels)), codes


_ENCODERS = {"i": _by_counting, "u": _by_counting, "O": _by_hashing, "U": _by_hashing}
