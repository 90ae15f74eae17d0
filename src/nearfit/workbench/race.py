"""Try several estimators on the same folds."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, product
from time import perf_counter
from typing import Any

from nearfit._runtime.messages import Note
from nearfit._runtime.progress import progress
from nearfit._runtime.threads import map_threads, threads
from nearfit._stats.folds import Split
from nearfit.table.dataset import Dataset
from nearfit.validation.scores import Assessment
from nearfit.workbench.holdout import Fold, assess_folds, fit_folds
from nearfit.workbench.trials import Trial, try_estimator

Results = dict[str, tuple[Trial, float]]  # With the seconds that each took.


def race(data: Dataset, estimators: dict[str, Any], level: float, note: Note) -> Results:
    """Return the trials of those that accept the table. The first of them chooses the folds."""
    results: Results = {}
    waiting = dict(estimators)
    while waiting and (data.times is not None or not results):
        name = next(iter(waiting))
        start = perf_counter()
        estimator = waiting.pop(name)
        try:
            with threads(estimator.n_jobs), progress(f"{name}, held out", estimator.verbose) as bar:
                trial = try_estimator(data, estimator, level, bar, brief=True)
        except ValueError as refusal:
            note(f"Skipped {name}: {refusal}")
            continue
        if trial.answers.answered.any():
            results[name] = trial, perf_counter() - start
    if waiting:
        results |= _follow(data, waiting, trial, level, note)
    return results


def _follow(
    data: Dataset, estimators: dict[str, Any], leader: Trial, level: float, note: Note
) -> Results:
    # All folds share one queue, so that no core waits for a method's last.
    seconds: dict[str, list[float]] = {name: [] for name in estimators}
    refusals: dict[str, ValueError] = {}
    jobs = list(product(estimators, leader.splits))
    first = next(iter(estimators.values()))
    done = count(1)
    start = perf_counter()

    @contextmanager
    def working_on(name: str) -> Iterator[None]:
        began = perf_counter()
        try:
            yield
        except ValueError as refusal:
            refusals[name] = refusal
        seconds[name].append(perf_counter() - began)

    def fit(job: tuple[str, Split]) -> None:
        name, rows = job
        with working_on(name):
            folds[name].extend(fit_folds(data, [rows], estimators[name]))
        report(next(done) / len(jobs))

    def assess(name: str) -> None:
        with working_on(name):
            at_random = folds[name] if leader.nearby is None else []
            answers[name] = assess_folds(data, folds[name], level, at_random)

    folds: dict[str, list[Fold]] = {name: [] for name in estimators}
    answers: dict[str, Assessment] = {}
    with progress("The other methods, held out", first.verbose) as report, threads(first.n_jobs):
        map_threads(fit, jobs)
        map_threads(assess, [name for name in estimators if name not in refusals])
    overlap = sum(map(sum, seconds.values())) / (perf_counter() - start)
    results: Results = {}
    for name in estimators:
        if name in refusals:
            note(f"Skipped {name}: {refusals[name]}")
        elif answers[name].answered.any():
            trial = Trial(data, answers[name], leader.splits, leader.method)
            results[name] = trial, sum(seconds[name]) / overlap
    return results
