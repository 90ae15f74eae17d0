"""--scheduler: the commands on a Dask cluster."""

import copy
import logging
import os
import pickle
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import joblib

from nearfit._runtime.messages import counted
from nearfit.cli.inputs import Source, for_table, open_model, read_block
from nearfit.cli.options import note
from nearfit.cli.outputs import outputs
from nearfit.cli.scoring import Notes, print_json
from nearfit.io.parquet import Part, is_parquet, parquet_parts
from nearfit.io.writer import open_writer
from nearfit.report.scores import number
from nearfit.table.parser import Parser
from nearfit.workbench.holdout import assess
from nearfit.workbench.roles import Roles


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
    target = model.reader.signature.target.name
    names = model.reader.signature.predictors
    if as_json:
        facts = {"model": "PiecewiseSVR", "target": target, "predictors": names, "rows": model.rows}
        scores = {"held_out": {"rmse": model.rmse}, "linear": {"rmse": model.linear_rmse}}
        print_json(facts | scores | {"notes": model.notes})
    else:
        summary = model.reader.signature.describe("PiecewiseSVR")
        print(f"{summary}. It was trained on {counted(model.rows, 'distinct row')}.")
        print(f"Leave-one-out RMSE: {number(model.rmse)}.")
        print(f"Linear regression's, held out from a sample: {number(model.linear_rmse)}.")


def predict_remotely(
    address: str, model: str, source: Source, output: str | None, level: float
) -> None:
    """Predict from one folder of Parquet files into a new one; the workers read and write both."""
    file = source.file
    if not is_parquet(file) or output is None or os.path.lexists(output):
        raise ValueError("With --scheduler, give a Parquet table, and with -o a folder to create.")
    if Path(output).resolve().is_relative_to(Path(file).resolve()):
        raise ValueError(f"{output!r} is part of an input folder. Write it somewhere else.")
    stored = open_model(model)
    folder = Path(output).resolve()
    parts = parquet_parts(file, Path(file).name)
    first = next((block for part in parts for block in part.blocks()), None)
    if first is None:
        raise ValueError(f"{file} has no rows of data.")
    fitted = for_table(stored, first.names, first.source)
    if fitted.time is not None:
        raise ValueError("A record is predicted in time order. Leave --scheduler out.")
    fitted = source.add_missing(fitted)
    read_block(fitted, first, source.parser)  # Names any missing column at once.
    with _connect(address), tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        import dask

        # The model is part of the graph, so a worker that replaces another gets it too.
        shared = dask.delayed(pickle.dumps(fitted), name=f"model-{uuid.uuid4().hex}")
        (made := Path(scratch, "parts")).mkdir()
        digits = len(str(len(parts)))  # So that the files sort in the rows' order.
        tasks = [
            dask.delayed(partial(_predict_part, part, source.parser, level), pure=False)(
                shared, made / f"part.{i:0{digits}}.parquet"
            )
            for i, part in enumerate(parts)
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            notes = dask.compute(*tasks)
        made.rename(folder)
    Notes()(*(message for some in notes for message in some))


def _predict_part(part: Part, parser: Parser, level: float, model: bytes, path: Path) -> list[str]:
    fitted = pickle.loads(model)
    parser = copy.deepcopy(parser)
    notes = []
    with open_writer(path, ".parquet") as write:
        for block in part.blocks():
            data = read_block(fitted, block, parser)
            answers = assess(fitted.groups, data, level)
            added = {"predicted": answers.predicted, "lower": answers.lower, "upper": answers.upper}
            write(block, added, {})
            notes += data.notes
    return notes
