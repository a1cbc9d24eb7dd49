"""Draw the cells of the sweep, and build each one's calls for xpmetrics and for its peers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import ml_dtypes
import numpy as np
import scipy.stats
import torch

import xpmetrics as xm
from benchmarks.contenders import LIBRARIES, OPTIONS, OURS, STREAMING_PEERS
from benchmarks.formulas import SCALED
from benchmarks.one_shot import Case, data_for

INTERFACES = ("one-shot", "evaluate", "Accumulator", "MetricSet", "groups", "bootstrap", "backward")
BATCHES, GROUPS, RESAMPLES = 16, 30, 200
_NEED_ALL_SAMPLES = ("median", "d2_pinball", "d2_absolute", "relative_absolute", "spear", "kendall")
_HAVE_NO_GRADIENT = ("spear", "kendall", "interval_cov", "quantile_cov", "rank_histogram")
Call = Callable[[], Any]


class Cell(NamedTuple):
    library: str
    interface: str
    metric: str
    selection: str  # "", "sample_weight" or "mask"
    dtype: str
    shape: tuple[int, ...]
    order: str

    def __str__(self) -> str:
        data = [" x ".join(f"{n:,}" for n in self.shape), self.dtype, self.selection]
        return ", ".join(filter(None, [*data, "Fortran" * (self.order == "F")]))


def draw_cells(libraries: list[str], seed: int) -> Iterator[Cell]:
    """Yield each metric through each interface on each library, with the rest left to chance."""
    rng = np.random.default_rng(seed)
    for library in libraries:
        for interface in INTERFACES:
            for metric in OURS:
                sorts = metric.startswith(_NEED_ALL_SAMPLES)
                if not _exists(library, interface, metric):
                    continue
                most = 4 if interface == "bootstrap" else 5.5 if sorts else 6.4
                n = round(10 ** rng.uniform(2.7, most))
                shapes = [(n,), (n,), (n // 4, 4), (BATCHES * 2, max(n // 96, 2), 3)]
                if most > 6 and interface != "groups":
                    shapes.append((256, 10_000))
                shape = shapes[rng.integers(len(shapes))]
                selection = rng.choice(["", "", "sample_weight", "mask"])
                dtypes = ["float32", "float32", "bfloat16"] + ["float64"] * ("JAX" not in library)
                order = rng.choice(["C", "F"]) if len(shape) > 1 and "JAX" not in library else "C"
                yield Cell(library, interface, metric, selection, rng.choice(dtypes), shape, order)


def _exists(library: str, interface: str, metric: str) -> bool:
    if interface == "backward":
        return library != "NumPy" and not metric.startswith(_HAVE_NO_GRADIENT)
    if interface == "MetricSet":
        return not metric.startswith(_NEED_ALL_SAMPLES)
    return (interface, metric) != ("bootstrap", "max_error")


def _widened(array: Any) -> Any:
    """No peer sums bfloat16 to any use."""
    if "bfloat16" not in str(array.dtype):
        return array
    return array.float() if isinstance(array, torch.Tensor) else array.astype("float32")


def _by_column(peer: Callable[..., Any]) -> Callable[..., Any]:
    def score(y: Any, p: Any, **selection: Any) -> Any:
        return sum(peer(y[:, i], p[:, i], **selection) for i in range(y.shape[1])) / y.shape[1]

    return score


class Contest:
    """One cell's data. Samples lie on all axes but the last of several, and rows are selected."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        rng = np.random.default_rng(1)
        dtype = ml_dtypes.bfloat16 if cell.dtype == "bfloat16" else cell.dtype
        data = data_for(
            Case(cell.library, cell.shape, dtype="float64", mean=10, metric=cell.metric)
        )
        self.y, self.p = (self._array(np.asarray(a, dtype, order=cell.order)) for a in data)
        rows = cell.shape[:-1] or cell.shape
        self.axes = tuple(range(len(rows)))
        self.codes = self._array(rng.integers(GROUPS, size=rows))
        factor = rng.random(rows, np.float32)
        factor = factor > 0.2 if cell.selection == "mask" else factor
        self.selection = {cell.selection: self._array(factor)} if cell.selection else {}
        if cell.interface == "backward" and isinstance(self.p, torch.Tensor):
            self.p.requires_grad_()

    def ours(self) -> Call:
        name, interface = self.cell.metric, self.cell.interface
        own = dict(OPTIONS.get(name, {}))
        if name in SCALED:
            own["y_train"] = self._flat(self.y)[:100]
            own |= {"train_groups": "shared"} if interface == "groups" else {}
        metric = partial(getattr(xm, name), **own)
        data, keywords = (self.y, self.p), {"axis": self.axes, **self.selection}
        if interface == "evaluate":
            return lambda: xm.evaluate([metric], *data, **keywords)[name]
        if interface == "groups":
            keywords |= {"groups": self.codes, "num_groups": GROUPS}
            return lambda: xm.evaluate([metric], *data, **keywords)[name]
        if interface == "bootstrap":
            options = {"n_resamples": RESAMPLES, "method": "percentile", "rng": 0}
            return lambda: xm.bootstrap(metric, *data, **options, **keywords).estimate
        if interface in ("Accumulator", "MetricSet"):
            return self._stream(metric)
        return self._with_gradient(lambda p: metric(self.y, p, **keywords))

    def peers(self) -> dict[str, Call]:
        """Return what a user of each peer would write. Some refuse this data, or do another job."""
        library, interface, metric, selection, _, shape, _ = self.cell
        streams = STREAMING_PEERS.get((library, metric), {})
        if interface in ("Accumulator", "MetricSet") and streams and selection != "sample_weight":
            outputs = shape[-1] if len(shape) > 1 else 1
            return {name: self._streamed(build(outputs)) for name, build in streams.items()}
        known = LIBRARIES[library].peers(metric)
        calls = {name: self._through(peer) for name, peer in known.items()}
        if len(shape) > 1 and shape[-1] < 10:  # for the peers that take one output
            calls |= {f"{n}, by column": self._through(_by_column(f)) for n, f in known.items()}
        return calls

    def _streamed(self, peer: Any) -> Call:
        batches = self._batches()

        def epoch() -> Any:
            peer.reset()
            for batch in batches:
                y, p = self._flat(batch["y_true"]), self._flat(batch["y_pred"])
                if "mask" in batch:
                    y, p = y[mask := self._flat(batch["mask"])], p[mask]
                peer.update(_widened(p), _widened(y))
            return peer.compute().mean()

        return epoch

    def _through(self, peer: Callable[..., Any]) -> Call:
        def score(y: Any, p: Any, **selection: Any) -> Any:
            y, p = _widened(y), _widened(p)
            if "mask" in selection:
                return peer(y[selection["mask"]], p[selection["mask"]])
            return peer(y, p, **selection)

        def of_rows(rows: Any) -> Any:
            return score(y[rows], p[rows], **{key: a[rows] for key, a in selection.items()})

        y, p, codes = map(self._flat, (self.y, self.p, self.codes))
        selection = {key: self._flat(array) for key, array in self.selection.items()}
        interface, xp = self.cell.interface, self._namespace()
        if interface == "groups":
            return lambda: [of_rows(codes == code) for code in range(GROUPS)]
        if interface == "bootstrap":
            options = {"n_resamples": RESAMPLES, "method": "percentile", "vectorized": False}
            rows = (np.arange(len(y)),)
            resample = partial(scipy.stats.bootstrap, rows, lambda i: float(of_rows(i)), **options)
            return lambda: (score(y, p, **selection), resample())[0]
        if interface in ("Accumulator", "MetricSet"):
            # Where there is no stream, a user keeps copies of the batches and scores once.
            batches = self._batches()

            def epoch() -> Any:
                kept = [{key: xp.asarray(a, copy=True) for key, a in b.items()} for b in batches]
                joined = {key: self._flat(xp.concat([b[key] for b in kept])) for key in kept[0]}
                return score(joined.pop("y_true"), joined.pop("y_pred"), **joined)

            return epoch
        return self._with_gradient(lambda p: score(self._flat(self.y), self._flat(p), **selection))

    def _stream(self, metric: Callable[..., Any]) -> Call:
        batches, name = self._batches(), self.cell.metric
        if self.cell.interface == "Accumulator":
            accumulator = xm.Accumulator([metric], axis=self.axes)

            def epoch() -> Any:
                accumulator.reset()
                for batch in batches:
                    accumulator.update(**batch)
                return accumulator.compute()[name]

            return epoch
        metrics = xm.MetricSet([metric], axis=self.axes)
        update = jax.jit(metrics.update) if "JAX" in self.cell.library else metrics.update
        empty = metrics.init(self.y)

        def fold() -> Any:
            state = empty
            for batch in batches:
                state = update(state, **batch)
            return metrics.compute(state)[name]

        return fold

    def _batches(self) -> list[dict[str, Any]]:
        arrays, size = (
            {"y_true": self.y, "y_pred": self.p, **self.selection},
            len(self.y) // BATCHES,
        )
        starts = range(0, size * BATCHES, size)
        return [{key: a[i : i + size] for key, a in arrays.items()} for i in starts]

    def _with_gradient(self, score: Callable[[Any], Any]) -> Call:
        if self.cell.interface != "backward":
            return partial(score, self.p)

        def scalar(p: Any) -> Any:
            found = score(p)
            return found.residual.sum() if isinstance(found, tuple) else found

        def in_torch() -> Any:
            torch.autograd.grad(found := scalar(self.p), self.p)
            return found.detach()

        def in_jax() -> Any:
            return jax.block_until_ready(jax.value_and_grad(scalar)(self.p))[0]

        return in_torch if isinstance(self.p, torch.Tensor) else in_jax

    def _namespace(self) -> Any:
        return torch if isinstance(self.y, torch.Tensor) else self.y.__array_namespace__()

    def _flat(self, array: Any) -> Any:
        return array.reshape(-1, *array.shape[2:]) if len(self.axes) > 1 else array

    def _array(self, array: np.ndarray) -> Any:
        asarray = LIBRARIES[self.cell.library].asarray
        if "torch" in self.cell.library and array.dtype == ml_dtypes.bfloat16:
            return asarray(array.astype(np.float32)).bfloat16()
        return asarray(array)
