"""Reach a scheduler."""

from distributed import Client


def connect(address: str, timeout: float = 10) -> Client:
    """Connect to a Dask scheduler that has at least one worker.

    Parameters
    ----------
    address : str
        Such as "tcp://127.0.0.1:8786".
    timeout : float, default=10
        Seconds to wait for the scheduler, and then for a worker.

    Returns
    -------
    distributed.Client
        Now Dask's default; close it, or use it in a ``with`` block.
    """
    try:
        client = Client(address, timeout=timeout)
    except (OSError, ValueError, RuntimeError):
        raise ConnectionError(
            f"No Dask scheduler answers at {address!r}. Check the address, such as "
            "tcp://HOST:8786, and that `dask scheduler` runs there."
        ) from None
    try:
        client.wait_for_workers(1, timeout=timeout)
    except TimeoutError:
        client.close()
        raise ConnectionError(
            f"The scheduler at {address!r} has no workers. Start one with `dask worker`."
        ) from None
    return client
