"""--scheduler: the commands on a Dask cluster."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib

from nearfit._words import counted
from nearfit.cli.inputs import for_table, open_model
from nearfit.cli.options import note
from nearfit.cli.outputs import outputs
from nearfit.cli.scoring import print_json
from nearfit.io.parquet import is_parquet
from nearfit.report.scores import number
from nearfit.workbench.dataset import Roles


def _connect(address: str) -> Any:
    try:
        from nearfit.cluster import connect
    except ImportError:
        raise ValueError("--scheduler needs Dask. Install nearfit with its [dask] extra.") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    return connect(address)


@contextmanager
def cells_on(address: str | None) -> Iterator[None]:
    """Train cells on the cluster, if there is one, from a table that is read here."""
    if address is None:
        yield
        return
    with _connect(address), joblib.parallel_config(backend="dask"):
        yield


def fit_remotely(
    address: str, file: str, roles: Roles, estimator: Any, output: str | None, as_json: bool
) -> None:
    """Fit a Parquet table that only the workers read."""
    with outputs([file], model=output) as out, _connect(address):
        from nearfit import cluster

        model = cluster.fit(file, roles, estimator=estimator.set_params(verbose=False))
        if output is not None:
            model.save(out.paths["model"])
    for message in model.notes:
        note(message)
    target, names = model.reader.target, model.reader.predictors
    if as_json:
        facts = {"model": "PiecewiseSVR", "target": target, "predictors": names, "rows": model.rows}
        scores = {"held_out": {"rmse": model.rmse}, "linear": {"rmse": model.linear_rmse}}
        print_json(facts | scores | {"notes": model.notes})
    else:
        print(f"{model.reader} It was trained on {counted(model.rows, 'distinct row')}.")
        print(f"Leave-one-out RMSE: {number(model.rmse)}.")
        print(f"Linear regression's, held out from a sample: {number(model.linear_rmse)}.")


def predict_remotely(address: str, model: str, file: str, output: str | None, level: float) -> None:
    """Predict from one folder of Parquet files into a new one; the workers read and write both."""
    if not is_parquet(file) or output is None or os.path.lexists(output):
        raise ValueError("With --scheduler, give a Parquet table, and with -o a folder to create.")
    if Path(output).resolve().is_relative_to(Path(file).resolve()):
        raise ValueError(f"{output!r} is part of an input folder. Write it somewhere else.")
    stored, folder = open_model(model), Path(output).resolve()
    with (
        _connect(address) as client,
        tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch,
    ):
        from nearfit.cluster.frames import as_frame
        from nearfit.cluster.model import predict_everywhere

        frame = as_frame(file)
        fitted = for_table(stored, list(frame.columns), file)
        if fitted.time is not None:
            raise ValueError("A record is predicted in time order. Leave --scheduler out.")
        fitted.read(frame._meta, with_target=False)  # Names any missing column at once.
        result = predict_everywhere(
            client.scatter([fitted], broadcast=True, hash=False)[0], frame, level
        )
        digits = len(str(result.npartitions))  # So that the files sort in the rows' order.
        result.to_parquet(
            Path(scratch, "parts"),
            write_index=False,
            name_function=lambda i: f"part.{i:0{digits}}.parquet",
        )
        Path(scratch, "parts").rename(folder)
