"""The steps that `bootstrap` and `compare` share: their options, and scoring many draws."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np

from xpmetrics._compiler.cpu.threads import prefetched
from xpmetrics._inference import intervals
from xpmetrics._inference.progress import progress_bar
from xpmetrics._inference.schemes import Draw, Generator, Scheme
from xpmetrics._inference.study import Study
from xpmetrics._inputs.options import choice, flag, number, whole_number
from xpmetrics._typing import Array, Score

type Method = Literal["auto", "bca", "percentile"]
type Seed = int | np.random.Generator | None

# Draws are scored in batches of about this many values. On more, a kernel would start threads and
# take the core that is drawing the next rows.
_VALUES_AT_ONCE = 2**18


def generator_of(rng: Seed) -> Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be an int of 0 or more, or a NumPy Generator, but is {rng!r:.60}. Pass one "
            "of those for any array library, since the numbers are drawn on the host."
        ) from None


class Options(NamedTuple):
    resamples: int
    alpha: float  # 1 - confidence_level
    method: str
    rng: Any
    progress: bool

    @classmethod
    def checked(
        cls, n_resamples: int, confidence_level: float, method: Method, rng: Seed, progress: bool
    ) -> Options:
        alpha = 1 - number("confidence_level", confidence_level, 0, 1)
        fewest = int(2 / alpha + 1e-6)  # with fewer, no resample could lie beyond an end
        meaning = f"the number of resamples, for confidence_level={confidence_level}"
        return cls(
            whole_number("n_resamples", n_resamples, fewest, meaning),
            alpha,
            choice("method", method, ("auto", "bca", "percentile")),
            generator_of(rng),
            flag("progress", progress),
        )

    def is_significant(self, p_value: Array) -> Array:
        return p_value < self.alpha * (1 - 1e-9)  # 1 - 0.95 is a little above 0.05


class Resamples(NamedTuple):
    """The scores of the resamples on the host, and the interval that they give."""

    scores: Array
    low: Array
    high: Array
    standard_error: Array


class Procedure:
    """Draws resamples of a study's data by one scheme, and scores them."""

    def __init__(self, study: Study, scheme: Scheme, options: Options) -> None:
        self.study, self.scheme, self.options = study, scheme, options
        self.scores_of_models = [scores[0] for scores in study.model_scores(scheme.unchanged(1))]
        self.estimate = study.combined(self.scores_of_models)
        self.has_interval = scheme.length > 1 and bool(np.isfinite(self.estimate).any())

    def resample(self) -> Resamples:
        scheme, options, rng = self.scheme, self.options, self.options.rng
        is_bca = options.method == "bca" or (
            options.method == "auto" and not self.study.needs_all_samples
        )
        # The jackknife has its own generator, so that both methods get the same resamples.
        groups = scheme.jackknife_groups(np.random.default_rng(rng.integers(2**63)))
        left_out = int(groups.max()) + 1 if is_bca else 0

        def without_groups(chunk: Array) -> Draw:
            return scheme.unchanged(len(chunk))._replace(counted=groups != chunk[:, None])

        with self.scoring("resamples", options.resamples + left_out) as score:
            scores = score(options.resamples, lambda chunk: scheme.draw(rng, len(chunk)))
            jackknife = score(left_out, without_groups) if is_bca else None

        def interval(cut: slice) -> list[Array]:
            own, correction = scores.reshape(len(scores), -1)[:, cut], intervals.Correction()
            if jackknife is not None:
                others = jackknife.reshape(left_out, -1)[:, cut]
                correction = intervals.correction_for(np.ravel(self.estimate)[cut], own, others)
            ends = intervals.ends(own, options.alpha / 2, scheme.units, correction)
            return [*ends, intervals.standard_error(own)]

        # A few outputs at a time, since each step copies their scores.
        step = max(_VALUES_AT_ONCE // len(scores), 1)
        parts = [interval(slice(i, i + step)) for i in range(0, scores[0].size, step)]
        return Resamples(scores, *np.concatenate(parts, axis=1).reshape(3, *scores.shape[1:]))

    @contextmanager
    def scoring(
        self, label: str, total: int
    ) -> Iterator[Callable[[int, Callable[[Array], Draw]], Array]]:
        """Give a function that scores a number of draws. All its calls share one progress bar."""
        most = max(_VALUES_AT_ONCE // (self.scheme.length * self.study.row_size), 1)

        def score(count: int, draw: Callable[[Array], Draw]) -> Array:
            found, done = np.empty((count, *self.estimate.shape)), 0
            # One thread draws, in a fixed order, while this one scores.
            for drawn in prefetched(draw, np.array_split(np.arange(count), -(-count // most))):
                scores = self.study.combined(self.study.model_scores(drawn))
                found[done : done + len(scores)] = scores
                done += len(scores)
                advance(len(drawn.rows))
            return found

        with progress_bar(self.options.progress, label, total) as advance:
            yield score

    def deliver(self, *parts: Array) -> list[Score]:
        """Give results the form of the score, with NaN wherever the estimate is not finite."""
        is_finite = np.isfinite(self.estimate)
        return [self.study.deliver(np.where(is_finite, part, np.nan)) for part in parts]
