"""Explain a stream's NaN score by the invalid value that a batch held."""

import numpy as np

from xpmetrics._calls.explanations import find_fault, has_nan_on_cpu, may_be_invalid
from xpmetrics._definitions.faults import warn_of_nan
from xpmetrics._engines import engine_for
from xpmetrics._statistics.pairs import high
from xpmetrics._statistics.summary import unpack
from xpmetrics._streaming.stream import CheckedBatch, State, Stream
from xpmetrics._typing import Score

_HOW_TO_FIND = "Use nan_policy='raise' in an eager call to find it."


def find(stream: Stream, before: State, after: State, batches: list[CheckedBatch]) -> str | None:
    """Describe an invalid value of a batch. Return "" for none, or None if that is unknown."""
    for part, (engine, arrays, plan, _) in zip(stream.parts, batches, strict=False):
        if not may_be_invalid(arrays, plan.definitions + part.on_all_samples.definitions):
            continue
        if not engine.is_on_cpu(stream.example_array(after)):
            return None
        # Metrics that keep their samples add nothing to the state, so it cannot show their faults.
        unseen = tuple(
            [statistic for statistic in part.on_all_samples.statistics if statistic.domains]
        )
        nan_sums = sum(_possible_causes(stream, after).values())
        is_suspect = unseen or (
            nan_sums and nan_sums > sum(_possible_causes(stream, before).values())
        )
        plan = plan._replace(statistics=plan.statistics + unseen)
        if is_suspect and (fault := find_fault(plan, arrays)):
            return fault.describe("in a batch")
    return ""


def first_of(earlier: str | None, later: str | None) -> str | None:
    """Combine two results of `find`."""
    return earlier or later or (None if earlier is None or later is None else "")


def explain(stream: Stream, state: State, scores: dict[str, Score], fault: str | None) -> None:
    """Warn of the fault behind a NaN score. If none was recorded, infer it from the state."""
    engine = engine_for({"state": stream.example_array(state)})
    if fault == "" or not has_nan_on_cpu(engine, scores.values()):
        return
    if cause := fault or next(iter(_possible_causes(stream, state)), ""):
        warn_of_nan(cause)


def _possible_causes(stream: Stream, state: State) -> dict[str, int]:
    """Return each possible cause of NaN in the state, with the number of sums that point to it."""
    engine = engine_for({"state": stream.example_array(state)})
    codes = ", or a group code out of range" if stream.groups else ""
    causes: dict[str, int] = {}
    for part in stream.parts:
        statistics = part.in_state.statistics
        summary = unpack(statistics, [state[name] for name in part.fields])
        weights = "a weight that is negative, infinite or NaN, or a mask value other than 0 or 1"
        sums = [(f"a batch held {weights}{codes}. {_HOW_TO_FIND}", summary.weight)]
        for statistic, total in zip(statistics, summary.states, strict=True):
            if advice := " ".join(dict.fromkeys([domain.advice for domain in statistic.domains])):
                cause = f"a batch held NaN or a value outside a metric's domain. {advice}"
                sums.append((f"{cause} {_HOW_TO_FIND}", total))
        for cause, total in sums:
            if count := int(np.isnan(engine.to_host(high(total))).sum()):
                causes[cause] = causes.get(cause, 0) + count
    return causes
