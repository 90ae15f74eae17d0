"""The one thread pool that kernels run on, and joblib for whole fits."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

_FEW_CELLS = 1000  # Of a table. With fewer, a second thread slows its fit; `jobs` suite.
_FEW_FITS = 16  # joblib polls every 10 ms, which would be much of the time that so few take.


class _ThreadState(threading.local):
    n_jobs: int | None = None
    cancelled: threading.Event | None = None
    holds_blas = False  # To one thread.


class _ProcessState:
    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(joblib.cpu_count(), thread_name_prefix="nearfit")
        self.lock = threading.Lock()
        self.users = 0
        # Each BLAS, with its threads before the first user.
        self.counts: list[tuple[Any, int]] = []


@cache
def _blas() -> list[Any]:
    import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def _cores() -> int:
    # loky sets these variables in its workers, to share the cores out.
    limits = [os.environ.get(f"{name}_NUM_THREADS", "") for name in ("OMP", "NUMBA")]
    return min([joblib.cpu_count(), *(max(int(n), 1) for n in limits if n.isdigit())])


_thread = _ThreadState()
_process = _ProcessState()
if hasattr(os, "register_at_fork"):  # A child inherits neither threads nor a usable lock.
    os.register_at_fork(after_in_child=_process.__init__)  # type: ignore[misc]


def thread_count() -> int:
    """Return how many threads the running call may use."""
    n_jobs = _thread.n_jobs or joblib.parallel.get_active_backend()[1] or -1
    return n_jobs if n_jobs > 0 else max(_cores() + 1 + n_jobs, 1)


@contextmanager
def threads(n_jobs: int | None, brief: bool = False) -> Iterator[None]:
    """Let the calls inside use `n_jobs` threads (None: as many as the caller may).

    BLAS is held to one thread meanwhile, which keeps its results independent of `n_jobs`.
    A `brief` call skips that: its products are too small for BLAS to share out.
    """
    outer = _thread.n_jobs
    _thread.n_jobs = outer if n_jobs is None else n_jobs
    try:
        with nullcontext() if brief or _thread.holds_blas else _serial_blas():
            yield
    finally:
        _thread.n_jobs = outer


def threads_for(cells: int, n_jobs: int | None = None) -> AbstractContextManager[None]:
    """Return the `threads` for fits to so many cells each: small ones would fight for the GIL."""
    return threads(1 if cells < _FEW_CELLS else n_jobs)


def _has_limits_by_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


def _set_threads(library: Any, count: int) -> None:
    library.set_num_threads(count)
    if hasattr(library, "clear_controlling_thread"):  # Else no other thread could change it.
        library.clear_controlling_thread()


@contextmanager
def _serial_blas() -> Iterator[None]:
    with _process.lock:
        counts = [(library, library.num_threads) for library in _blas()]
        per_thread = [pair for pair in counts if _has_limits_by_thread(pair[0])]
        if _process.users == 0:
            _process.counts = [pair for pair in counts if pair not in per_thread]
        _process.users += 1
        for library, count in counts:
            if count != 1:
                _set_threads(library, 1)
    try:
        _thread.holds_blas = True
        yield
    finally:
        _thread.holds_blas = False
        with _process.lock:
            _process.users = max(_process.users - 1, 0)
            for library, count in per_thread + _process.counts * (_process.users == 0):
                if library.num_threads == 1:  # Else someone has set a limit since, and it stays.
                    _set_threads(library, count)


def stop_if_cancelled() -> None:
    """End a worker's fit once the call that started it has been interrupted."""
    if _thread.cancelled is not None and _thread.cancelled.is_set():
        raise KeyboardInterrupt


def for_each_thread(make: Callable[[], Result]) -> Callable[[], Result]:
    """Return a function that gives each thread its own result of `make`, made once."""
    made: dict[int, Result] = {}

    def own() -> Result:
        if (thread := threading.get_ident()) not in made:
            made[thread] = make()
        return made[thread]

    return own


def run_chunks(work: Callable[[int, int], object], count: int, chunk: int) -> None:
    """Call work(start, stop) over range(count), in chunks that do not depend on the threads.

    The caller takes chunks too, so it sees Ctrl-C after each, and a busy pool never blocks it.
    """
    if 0 < count <= chunk:
        stop_if_cancelled()
        work(0, count)
        return
    starts = iter(range(0, count, chunk))

    def drain() -> None:
        for start in starts:
            stop_if_cancelled()
            work(start, min(start + chunk, count))

    def assist() -> None:
        with threads(None, brief=not _process.users):
            drain()

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # Once the main thread has ended, the pool takes no work.
            for _ in range(min(thread_count(), -(-count // chunk)) - 1):
                helpers.append(_process.pool.submit(assist))
        drain()
    finally:
        for _ in starts:  # After an error, leave the helpers nothing to take.
            pass
        for future in helpers:
            if not future.cancel():
                future.result()


class _Task:
    """One whole fit. The cancel flag stays behind when it goes to a cluster."""

    def __init__(
        self,
        function: Callable[..., Any],
        cancelled: threading.Event | None = None,
        n_jobs: int = 1,
    ):
        self.function = function
        self.cancelled = cancelled
        self.n_jobs = n_jobs

    def __reduce__(self) -> tuple[Any, ...]:
        return _Task, (self.function,)

    def __call__(self, arguments: tuple[Any, ...]) -> Any:
        outer = _thread.cancelled
        _thread.cancelled = self.cancelled
        try:
            with threads(self.n_jobs):
                return self.function(*arguments)
        finally:
            _thread.cancelled = outer


def map_threads(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Return function(item) for each item: for fits too brief for joblib.

    Each has one thread, but the last few share out those that would be left idle.
    """
    if len(items) < 2 or thread_count() == 1:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    cancelled = _thread.cancelled or threading.Event()
    count = thread_count()
    last = len(items) % count

    def work(i: int, _: int) -> None:
        n_jobs = count // last if i >= len(items) - last else 1
        try:
            results[i] = _Task(function, cancelled, n_jobs)((items[i],))
        except KeyboardInterrupt:
            cancelled.set()
            raise

    run_chunks(work, len(items), 1)
    return [results[i] for i in range(len(items))]


def pipelined(function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
    """Yield function(item) in order, each computed while the caller reads and writes others.

    Reading and writing stay in the caller's thread, where Ctrl-C can end them.
    """
    if (count := thread_count()) == 1:
        yield from map(function, items)
        return
    cancelled = threading.Event()
    task = _Task(function, cancelled, count)
    with ThreadPoolExecutor(1, thread_name_prefix="nearfit") as worker:
        try:
            running: Future[Result] | None = None
            for item in items:
                results = [] if running is None else [running.result()]
                running = worker.submit(task, (item,))
                yield from results
            if running is not None:
                yield running.result()
        finally:
            cancelled.set()


def run_fits(
    function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]], count: int
) -> Iterator[Result]:
    """Yield function(*job) for each of `count` jobs in order, through joblib's active backend."""
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    in_process = getattr(backend, "supports_sharedmem", False)
    if _thread.cancelled is not None or (
        in_process
        and (count <= _FEW_FITS or thread_count() == 1 or not threading.main_thread().is_alive())
    ):
        jobs = iter(jobs)
        while batch := list(islice(jobs, _FEW_FITS)):
            yield from map_threads(lambda job: function(*job), batch)
        return
    cancelled = threading.Event()
    task = joblib.delayed(_Task(function, cancelled))
    parallel = joblib.Parallel(
        n_jobs=thread_count() if in_process else joblib.parallel.get_active_backend()[1] or -1,
        prefer="threads",
        return_as="generator" if backend.supports_return_generator else "list",
    )
    try:
        # A job travels as one tuple. Bare arrays would be scattered, and lost with their worker.
        yield from parallel(task(job) for job in jobs)
    finally:
        cancelled.set()
