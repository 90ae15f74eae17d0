"""While a first-ever fit compiles what it needs at once, a second process compiles the rest."""

import atexit
import gc
import subprocess
import sys
from contextlib import suppress


def compile_ahead() -> None:
    """Start that process, if nothing is cached yet and a core is free. It ends with this one."""
    from nearfit._runtime.numba_hooks import is_cold
    from nearfit._runtime.threads import thread_count
    from nearfit.svr.kernels import fill_block

    if thread_count() > 1 and is_cold(fill_block) and not getattr(sys, "frozen", False):
        null = subprocess.DEVNULL
        command = sys.executable, "-P", "-m", __name__
        with suppress(OSError):  # It only saves time.
            process = subprocess.Popen(command, stdin=null, stdout=null, stderr=null)
            atexit.register(process.wait)
            atexit.register(process.kill)


def _run_solver() -> None:
    import numpy as np

    from nearfit.svr.gram import Gram
    from nearfit.svr.kernels import RBF, Kernel
    from nearfit.svr.losses import Loss, train
    from nearfit.svr.solver import Limits

    x = np.linspace(0, 1, 100)
    train(Gram(Kernel(RBF), x[:, None]), x, np.ones(100), Loss("epsilon", 1.0, 0.01), Limits(1e-4))


def _run_monitor() -> None:
    import numpy as np

    from nearfit.monitor.combined import fit_monitor
    from nearfit.table.frame import as_frame

    x = np.random.default_rng(0).random(200)
    fit_monitor(as_frame(np.column_stack([x, np.sin(9 * x)])), 0 * x, np.arange(200.0))


if __name__ == "__main__":
    gc.disable()
    _run_solver()  # In the order in which a fit needs them.
    _run_monitor()
