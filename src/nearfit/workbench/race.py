"""Try several estimators on the same folds."""

from itertools import count, product
from time import perf_counter
from typing import Any

from nearfit._runtime.messages import Note
from nearfit._runtime.progress import progress
from nearfit._runtime.threads import map_threads, threads
from nearfit._stats.folds import Split
from nearfit.table.dataset import Dataset
from nearfit.validation.scores import Assessment
from nearfit.workbench.holdout import answer_folds, pooled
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
    jobs = list(product(estimators, leader.splits))
    first = next(iter(estimators.values()))
    done = count(1)
    start = perf_counter()

    def run(job: tuple[str, Split]) -> tuple[Assessment | ValueError, float]:
        began = perf_counter()
        try:
            answer: Any = answer_folds(data, [job[1]], estimators[job[0]], level)[0]
        except ValueError as refusal:
            answer = refusal
        report(next(done) / len(jobs))
        return answer, perf_counter() - began

    with progress("The other methods, held out", first.verbose) as report, threads(first.n_jobs):
        answers = map_threads(run, jobs)
    overlap = sum(seconds for _, seconds in answers) / (perf_counter() - start)
    results: Results = {}
    for i, name in enumerate(estimators):
        folds, seconds = zip(*answers[i * len(leader.splits) :][: len(leader.splits)], strict=True)
        if refusals := [fold for fold in folds if isinstance(fold, ValueError)]:
            note(f"Skipped {name}: {refusals[0]}")
        elif any(fold.answered.any() for fold in folds):
            trial = Trial(
                data, pooled(data, leader.splits, list(folds)), leader.splits, leader.method
            )
            results[name] = trial, sum(seconds) / overlap
    return results
