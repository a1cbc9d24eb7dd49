"""Check the data of one model or two, and make it ready to be resampled."""

from math import prod
from typing import Any

import numpy as np

from xpmetrics._calls.evaluate import evaluate
from xpmetrics._calls.metric_lists import Metric, bind, build_requests
from xpmetrics._calls.naive_scale import check_train_groups, is_scaled_by_group, with_scale
from xpmetrics._definitions.averaging import WEIGHTED, averaging_of
from xpmetrics._definitions.plan import Plan, convert_scores, first_field, inputs_of, make_plan
from xpmetrics._engines import engine_for
from xpmetrics._inference.clusters import read_clusters, scaled_by_cluster
from xpmetrics._inference.delivery import ResultConverter, on_host
from xpmetrics._inference.resampling import Resampler
from xpmetrics._inference.schemes import Blocks, Clusters, Draw, Rows, Scheme
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.labels import check_labels
from xpmetrics._inputs.layout import Layout, check_axis
from xpmetrics._inputs.names import GROUPS, MASK, TRAIN_GROUPS, TRAINING, WEIGHT, renamed_in_errors
from xpmetrics._inputs.options import whole_number
from xpmetrics._statistics.quantiles import Quantile
from xpmetrics._typing import Array, ArrayLike, Axis, Multioutput, NanPolicy, Score


class Study:
    """Scores resamples of one model, or the difference between two."""

    def __init__(
        self,
        metric: Metric,
        y_true: ArrayLike,
        models: dict[str, ArrayLike],
        data: dict[str, ArrayLike],
        axis: Axis,
        multioutput: Multioutput,
        nan_policy: NanPolicy,
        clusters: ArrayLike | None,
    ) -> None:
        y_true, self._axis = in_memory(y_true), check_axis(axis)
        models = {name: in_memory(y_pred) for name, y_pred in models.items()}
        data = {name: in_memory(value) for name, value in data.items() if value is not None}
        selectors = {name: value for name, value in data.items() if name in (WEIGHT, MASK)}
        own = {name: value for name, value in data.items() if name not in selectors}
        if GROUPS in own:
            raise TypeError(
                "groups is not taken here. Pass `clusters` if rows share a subject, or a `mask` "
                "for the interval of one group."
            )
        first = next(iter(models.values()))
        (request,) = build_requests(bind({"metric": metric}), multioutput, own, first).values()
        check_labels({"y_true": y_true, **models}, self._axis)
        self._clusters = None
        if clusters is not None:
            arguments = {"y_true": y_true, "y_pred": first}
            self._clusters = read_clusters(clusters, arguments | models | data, self._axis)
            if TRAINING in request.arrays:
                check_train_groups(request.arrays.get(TRAIN_GROUPS), has_groups=True)
            if is_scaled_by_group(request.arrays):
                metric = scaled_by_cluster(request, arguments, self._clusters, axis, nan_policy)
                data = selectors
                (request,) = build_requests(bind({"metric": metric}), multioutput, {}).values()
        definition = request.definition
        if any(statistic.is_extreme for statistic in definition.statistics):
            raise ValueError(
                "The bootstrap is not valid for a metric that one extreme sample decides, such as "
                "max_error: no resample can exceed the data. Use a quantile of the errors instead."
            )
        self.needs_all_samples = definition.needs_all_samples
        self.reads_quantile = any(isinstance(each, Quantile) for each in definition.statistics)

        # The ordinary calls check everything, and show the form of the results.
        keywords = {"axis": axis, "multioutput": multioutput, "nan_policy": nan_policy, **data}
        self.plain_scores = [
            _plain_score(metric, y_true, *model, keywords) for model in models.items()
        ]
        examples = dict(zip(models, map(first_field, self.plain_scores), strict=True))
        engine = engine_for(examples)
        candidates = list(examples.values())
        self._example = next(filter(engine.owns, candidates), candidates[0])
        like = engine.zeros((), engine.widest_float(self._example), self._example)
        # How far rounding may move a score of two models' data, as a share of its size.
        self.relative_rounding = 5e-7 if engine.is_float32_or_less(like) else 1e-13

        averaging = averaging_of(request.multioutput, definition)
        weights = [on_host(request.multioutput) if averaging == WEIGHTED else None]
        policy: NanPolicy = "propagate" if nan_policy == "raise" else nan_policy
        settings = ((definition,), (averaging,), self._axis, policy, definition.demands)
        prepared = []
        for y_pred in models.values():
            arguments = {"y_true": y_true, "y_pred": y_pred, **selectors}
            arguments |= with_scale(request.arrays, definition, arguments, axis, nan_policy)
            reader = engine_for(arguments)
            arrays = reader.read({k: reader.detach(v) for k, v in arguments.items()}, self._axis)
            plan = _with_row_axis_first(make_plan(inputs_of(arrays), *settings), self._axis)
            prepared.append((plan, arrays))
        _check_same_samples([plan.layout for plan, _ in prepared])
        self._resampler = Resampler(prepared, weights, like)
        self._counted = self._resampler.counted_rows()
        # With nothing to count, the first row gives the NaN.
        self._rows = np.flatnonzero(self._counted) if self._counted.any() else np.zeros(1, int)
        self.row_size = self._resampler.row_size

    def scheme(self, block_size: int | None) -> Scheme:
        """Choose how to draw from the rows that count."""
        if self._clusters is not None and block_size is not None:
            raise ValueError("clusters and block_size are both given. Choose one.")
        codes = None if self._clusters is None else self._clusters.codes.ravel()
        if len(self._counted) < 2:
            raise ValueError(
                "The data has one row on its first sample axis, so none to resample. Pass more "
                "rows, or choose another axis to draw along with `batch_axis`."
            )
        length = len(self._rows)
        if length < 2:
            return Rows(length)
        if codes is not None:
            if np.ptp(codes[self._rows]) == 0:
                raise ValueError(
                    "clusters holds one label, but resampling needs at least two clusters, and "
                    "about 20 for a reliable interval. Label the independent parts of the data."
                )
            return Clusters(codes[self._rows])
        if block_size is None:
            return Rows(length)
        size = whole_number("block_size", block_size, 1, "the number of rows in a block")
        if size > length // 2:
            raise ValueError(
                f"block_size is {size}, but {length} rows allow {length // 2} at most. "
                "Choose smaller blocks."
            )
        return Blocks(length, size)

    def model_scores(self, draw: Draw) -> list[Array]:
        """Return each model's scores on the host, with a first axis for the resamples."""
        if len(self._rows) < len(self._counted):
            draw = draw._replace(rows=self._rows.take(draw.rows))
        return self._resampler.scores(draw)

    @staticmethod
    def combined(model_scores: list[Array]) -> Array:
        """Return the score of one model, or the difference between two."""
        first, *other = model_scores
        return first - other[0] if other else first

    def deliver(self, values: Array) -> Score:
        form = self.plain_scores[0]
        deliver = ResultConverter(self._example)
        values = values.reshape(*getattr(first_field(form), "shape", ()), -1)
        if isinstance(form, tuple):
            return type(form)(*map(deliver, np.moveaxis(values, -1, 0)))
        return deliver(values[..., 0])


def _with_row_axis_first(plan: Plan, axis: Axis) -> Plan:
    """Put the sample axes in the order in which `axis` names them. Rows lie along the first."""
    if not isinstance(axis, tuple):
        return plan
    axes = tuple([i % len(plan.layout.shape) for i in axis])
    return plan._replace(layout=plan.layout._replace(axes=axes))


def _check_same_samples(layouts: list[Layout]) -> None:
    a, b = layouts[0], layouts[-1]
    if prod(a.outputs) != prod(b.outputs):  # as axis=-1 makes of the shapes (n,) and (n, 1)
        raise ValueError(
            f"y_pred_a has shape {a.shape} and y_pred_b has {b.shape}, so `axis` names different "
            "samples in each. Give both one shape."
        )


def _plain_score(
    metric: Metric, y_true: ArrayLike, name: str, y_pred: ArrayLike, keywords: dict[str, Any]
) -> Any:
    with renamed_in_errors(name):
        (score,) = evaluate([metric], y_true, y_pred, **keywords).values()
    on_host(first_field(score))  # refuses lazy and traced arrays
    detach = engine_for({"score": first_field(score)}).detach
    return convert_scores([score], detach)[0]
