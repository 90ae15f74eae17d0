"""PiecewiseSVR on tables that no single machine holds, through Dask. Needs the `dask` extra."""

from nearfit.cluster.connection import connect
from nearfit.cluster.fitting import fit
from nearfit.cluster.model import ClusterModel

__all__ = ["ClusterModel", "connect", "fit"]
