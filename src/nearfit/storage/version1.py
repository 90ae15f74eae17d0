"""Rewrite a document of format version 1 as one of version 2."""

import numpy as np

from nearfit.storage.migration import Json, Migration, moved

_METHODS = {
    "LocalRegressor": "local",
    "PiecewiseSVR": "piecewise",
    "SVR": "svr",
    "NuSVR": "nu-svr",
    "ParNuSVR": "par-nu-svr",
    "LSSVR": "ls-svr",
}
_TAGS = {  # Of the nodes whose keys are unchanged.
    "array": "array",
    "float": "float",
    "RandomState": "random-state",
    "FixedSpan": "fixed-span",
    "FixedRadius": "fixed-radius",
    "VaryingRadius": "varying-radius",
    "VaryingSpan": "varying-span",
    "KernelModel": "expansion",
    "CenterRule": "center-rule",
    **{name: name.lower() for name in ("Loss", "Origins", "Assembly", "Metric", "Node", "Cut")},
    **{name: name.lower() for name in ("Division", "Calibration", "Scale", "Curve")},
}
_UNBOUNDED = {"lowest": "-inf", "highest": "inf"}
_KERNELS = "rbf", "matern32", "matern52", "linear", "poly", "precomputed"
_WINDOWS = "tricube", "biweight", "epanechnikov", "uniform", "gaussian"


def upgrade(document: Json, arrays: list[np.ndarray]) -> Json:
    """Return the new document. Arrays that it needs are added to the list."""
    return _Migration(arrays).node(document)


class _Migration(Migration):
    def node(self, old: Json) -> Json:
        if not isinstance(old, dict):
            return [self.node(item) for item in old] if isinstance(old, list) else old
        kind = old["type"]
        new = {key: self.node(part) for key, part in old.items()}
        match kind:
            case "Kernel":
                return {"name": _KERNELS[new.pop("code")]} | new | {"type": "kernel"}
            case "Cell":
                return new | {"type": "cell", "members": self.array(np.arange(0))}
            case "LocalModel":
                outer = moved(new, "solver noise noise_share calibrations")
                regression = new | {"type": "regression", "window": _WINDOWS[new["window"]]}
                return outer | {"type": "local", "regression": regression}
            case "PiecewiseModel":
                view = moved(new, "center unit metric kernel tree cells rank")
                return new | {
                    "type": "piecewise",
                    "views": [view | {"type": "view", "X": new["X"]}],
                }
            case "Column" | "GroupModel":
                return new
            case "TableModel":
                return self.table_model(new)
        return self.estimator(new) if kind in _METHODS else new | {"type": _TAGS[kind]}

    def encoder(self, columns: list[Json], named: bool, order: np.ndarray) -> Json:
        arrays = {"order": self.array(order), "constants": self.array(np.zeros(order.size))}
        return {"type": "encoder", "columns": columns, "named": named} | arrays

    def estimator(self, old: Json) -> Json:
        # It took numbers and times alike, and kept no range of them.
        names = old["feature_names"]
        count = old["n_features"]
        if count > sum(array.size for array in self.arrays) or len(names or range(count)) != count:
            raise ValueError("the estimator is incomplete")
        ends = {end: {"type": "float", "value": v} for end, v in _UNBOUNDED.items()}
        column: Json = ends | {"type": "column", "kind": None, "fill": None, "imputes": True}
        column |= {"categories": [], "codes": self.array(np.empty((0, 0)))}
        columns = [column | {"name": name} for name in names or [f"x{j + 1}" for j in range(count)]]
        encoder = self.encoder(columns, names is not None, np.arange(count))
        return {
            "type": "estimator",
            "method": _METHODS[old["type"]],
            "parameters": old["parameters"],
            "y_is_vector": old["flat"],
            "fits": [{"type": "fit", "encoder": encoder, "model": m} for m in old["models"]],
        }

    def width(self, column: Json) -> int:
        if column["kind"] == "category":
            return int(self.arrays[column["codes"]["number"]].shape[1])
        return 1 + (column["fill"] is not None)

    def table_model(self, old: Json) -> Json:
        # Each group's column codings move into its estimator.
        groups = []
        inputs = []
        for group in old["groups"]:
            columns = group["columns"]
            inputs = [
                {"type": "input", "name": c["name"], "kind": c["kind"]}
                | moved(c, "day_first decimal")
                for c in columns
            ]
            for column in columns:
                imputes = column["kind"] != "category" and column["fill"] is None
                column |= {"type": "column", "imputes": imputes}
            edges = np.cumsum([0, *map(self.width, columns)])
            order = np.concatenate([np.arange(edges[j], edges[j + 1]) for j in group["order"]])
            (fit,) = group["estimator"]["fits"]
            fit["encoder"] = self.encoder(columns, True, order)
            groups.append({"type": "group"} | moved(group, "label estimator"))
        return {"type": "table-model", "inputs": inputs, "groups": groups} | moved(old, "target by")
