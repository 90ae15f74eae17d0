"""Print nearfit and its peers side by side."""

import argparse
import os
import platform
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks import common

SUITES = [
    "local",
    "svr",
    "waiting",
    "jobs",
    "piecewise",
    "tables",
    "long",
    "spectra",
    "curves",
    "bands",
    "seasons",
    "records",
    "live",
    "faults",
    "paper",
    "adaptive",
    "scale",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--data", type=Path, help="the folder of public tables, if you have them")
    parser.add_argument("--before", type=Path, help="a checkout of release 0.2, to compare with")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    common.DATA = arguments.data or common.DATA
    common.BEFORE = arguments.before
    blas = {library.get("architecture") for library in threadpool_info()} - {None}
    print(f"{os.cpu_count()} cores, {platform.machine()}, BLAS kernels {', '.join(blas)}")
    for suite in arguments.suites or SUITES:
        import_module(f"benchmarks.{suite}").main()
