"""Sort the metrics of a stream by the arrays that they see."""

from typing import NamedTuple

from xpmetrics._calls.metric_lists import Request
from xpmetrics._definitions.averaging import averaging_of
from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.plan import statistics_of
from xpmetrics._inputs.names import TRAINING
from xpmetrics._statistics.extremes import Maximum
from xpmetrics._statistics.summary import Statistic, field_names
from xpmetrics._statistics.terms import Elementwise
from xpmetrics._typing import ArrayLike

# A placeholder, in a request, for an array that comes with each batch.
PER_BATCH = object()


class MetricBundle(NamedTuple):
    """Metrics that are computed together."""

    keys: tuple[str, ...]
    definitions: tuple[Definition, ...]
    averagings: tuple[str, ...]
    statistics: tuple[Statistic, ...]


class Part(NamedTuple):
    """The metrics that see the same columns, and so count the same samples."""

    prefix: str
    arrays: dict[str, ArrayLike]  # of the metrics' own keywords
    on_batch: MetricBundle  # what is computed from each batch
    in_state: MetricBundle  # what the state holds: the same, unless it holds the scores of rows
    fields: list[str]  # the names of that summary's arrays
    on_all_samples: MetricBundle  # those that need all the samples
    # These run a user's terms on each batch although their metrics are scored only at the end, so
    # that an error in a term is raised by `update`.
    trials: tuple[Statistic, ...] = ()


def prefix_of(key: str, arrays: dict[str, ArrayLike]) -> str:
    # Each metric reduces a training series in its own way.
    is_unshared = TRAINING in arrays or any([value is not PER_BATCH for value in arrays.values()])
    return f"{' and '.join(sorted(arrays))}{f' of {key}' if is_unshared else ''}/" if arrays else ""


def bundle_of(requests: dict[str, Request]) -> MetricBundle:
    definitions = tuple(request.definition for request in requests.values())
    averagings = tuple(averaging_of(r.multioutput, r.definition) for r in requests.values())
    return MetricBundle(tuple(requests), definitions, averagings, statistics_of(definitions))


def part_of(prefix: str, requests: dict[str, Request]) -> Part:
    in_state, on_all_samples = (
        bundle_of(
            {key: r for key, r in requests.items() if r.definition.needs_all_samples == needs}
        )
        for needs in (False, True)
    )
    arrays = next(iter(requests.values())).arrays
    fields = field_names(in_state.statistics, prefix)
    own = [s for s in on_all_samples.statistics if s.name is None]
    trials = tuple([Maximum(s.term) for s in own if isinstance(s.term, Elementwise)])
    return Part(prefix, arrays, in_state, in_state, fields, on_all_samples, trials)
