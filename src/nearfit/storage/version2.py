"""Rewrite a document of format version 2 as one of version 3.

Predictors carry over exactly. Keys that version 2 did not have pass through, to be refused later.
"""

import math

import numpy as np

from nearfit._stats.warping import log_modulus
from nearfit.piecewise.cell import DROPPED, SUPPORT
from nearfit.storage.migration import Json, Migration, moved
from nearfit.table.imputation import pick_donors

# Of the nodes that change no further: the new tag, and keys' new names. None drops a key.
_RENAMED: dict[str, tuple[str, dict[str, str | None]]] = {
    "fixed-radius": ("fixed-radius", {"bandwidth": "radius"}),
    "varying-radius": ("varying-radius", {"fewest": "min_rows"}),
    "regression": ("regression", {"extent": "bandwidth", "learned": None}),
    "warp": ("warp", {"edge": "origin", "sign": None}),
    "view": ("component", {"share": "weight"}),
    "trend": ("trend", {"ranges": None}),
    "calibration": (
        "calibration",
        {"spread": "sd", "least_bias": None, "log_scales": None},
    ),
    "monitor": ("input-test", {}),
    "drift": ("drift-test", {}),
    "evidence": ("evidence", {"found": "answers"}),
}


def upgrade(document: Json, arrays: list[np.ndarray]) -> Json:
    """Return the new document. Arrays that it needs are added to the list."""
    return _Migration(arrays).node(document)


class _Migration(Migration):
    """Each method takes a node whose parts are already new, and pops the keys that it uses."""

    def node(self, old: Json) -> Json:
        if not isinstance(old, dict):
            return [self.node(item) for item in old] if isinstance(old, list) else old
        tag, names = _RENAMED.get(old["type"], (old["type"], {}))
        new = {names.get(key, key): self.node(part) for key, part in old.items()} | {"type": tag}
        new.pop(None, None)
        rewrite = {"fit": self.fit, "group": self.group, "table-model": self.table_model}
        rewrite |= {"input-test": self.input_test, "calibration": self.calibration}
        return rewrite[tag](new) if tag in rewrite else new

    def table_model(self, old: Json) -> Json:
        target = {"type": "input", "name": old.pop("target"), "kind": "number"}
        target |= {"codes": old.pop("target_codes", []), "unit": old.pop("target_unit", None)}
        signature = moved(old, "inputs by clock missing finds_codes pivot")
        by = signature.pop("by", None)
        signature |= {
            "target": target,
            "by": [] if by is None else [by],
            "is_record": "record" in old["groups"][0],
        }
        return old | {"signature": signature | {"type": "signature"}}

    def input_test(self, old: Json) -> Json:
        limits = self.read(old.pop("limits")).reshape(2, 3)
        charts = {
            "type": "charts",
            "half_lives": self.array(np.array([0.0, 3, 12])),
            "sds": self.array(self.read(old.pop("sizes")).T),
            "limits": self.array(np.stack([np.zeros((2, 3)), limits])),
        }
        charts |= moved(old, "rarity tail")
        return old | {"charts": charts}

    def group(self, old: Json) -> Json:
        drift, inputs = (old.pop(key, None) for key in ("drift", "monitor"))
        if drift is not None:
            drift["sizes"] = self.array(np.tile(self.read(drift["sizes"]), (5, 1)))
            old["monitor"] = {
                "type": "monitor",
                "drift": drift,
                "tests": [inputs] if inputs else [],
            }
        if (history := old.pop("history", None)) is not None:
            estimator = old.pop("estimator")
            parameters = dict(estimator["parameters"])
            old["record"] = {
                "type": "record",
                "method": "linear"
                if parameters["method"] == "LinearRegressor"
                else parameters["method"],
                "history": self.history(history, estimator["fits"][0]["encoder"]["columns"]),
                "fit": estimator["fits"][0],
                "n_jobs": parameters["n_jobs"],
            }
        return old

    def history(self, old: Json, columns: list[Json]) -> Json:
        sources, half_lives = self.read(old["end"]["means"]).shape
        columns = columns[: len(columns) - sources * half_lives - 2 * self.read(old["cycles"]).size]
        time = old["end"]["time"]
        is_timed = not isinstance(time, dict)  # Otherwise it is NaN.
        step = old.pop("step")
        sampling = {
            "type": "sampling",
            "levels": [[label for label in column["categories"] if label] for column in columns],
            "step": step,
            "rows_per_stamp": 1,
            "holds": self.array(np.zeros(len(columns))),
            "reach": 0.9 * step * is_timed,
        }
        end = old["end"] | {
            "time": time if is_timed else 0.0,
            "ties": 0,
            "held": self.array(np.zeros((2, len(columns)))),
            "filling": self.array(np.zeros((3, sources))),
            "recent": self.array(np.empty((0, 1))),
        }
        return old | {"sampling": sampling, "end": end}

    def fit(self, old: Json) -> Json:
        model = old.pop("model")
        rewrite = {
            "linear": self.linear,
            "expansion": self.expansion,
            "piecewise": self.piecewise,
            "assembly": self.assembly,
            "local": self.local,
            "average": self.average,
            "forward": self.forward,
        }
        if model["type"] not in rewrite:
            return old | {"predictor": model}
        bounds = moved(old, "floor ceiling clips") | {"type": "bounds"}
        donors = old.pop("donors", None)
        new = old | rewrite[model["type"]](model) | {"bounds": bounds}
        new["donors"] = donors or self.array(pick_donors(self.read(new["donors"])))
        if model["type"] == "expansion" and model["kernel"]["name"] == "precomputed":
            present = np.flatnonzero(self.read(new["training"]["origins"]["row"]) >= 0)
            new["encoder"]["order"] = self.array(present)
        return new

    def training(self, old: Json) -> Json:
        rows = moved(old, "X y weights groups") | {"type": "rows"}
        return {"type": "training", "rows": rows, "origins": old.pop("origins")}

    def bayesian_errors(self, old: Json) -> Json:
        calibration = old.pop("calibration", None)
        return calibration and {"type": "bayesian-errors", "calibration": calibration}

    def linear(self, old: Json) -> Json:
        parts = {"donors": old.pop("X"), "errors": self.bayesian_errors(old)}
        predictor = {
            "type": "bayesian-linear",
            "linear": moved(old, "center slopes intercept") | {"type": "linear"},
            "covariance_root": old.pop("root"),
            "central_variance": old.pop("floor"),
        }
        return parts | {"predictor": old | predictor}

    def expansion(self, old: Json) -> Json:
        X, weights, z = (self.read(old[key]) for key in ("X", "weights", "z"))
        process = {
            "type": "process",
            "X": old["X"],
            "weights": old.pop("posterior_weights", None) or self.array(weights / weights.mean()),
            "ridge": old.pop("ridge"),
        }
        calibration = old.pop("calibration")
        errors = {"type": "process-errors", "process": process, "calibration": calibration}
        parts = {
            "donors": old["X"],
            "errors": calibration and errors,
            "training": self.training(old),
        }
        support = np.flatnonzero(z.any(axis=0))
        loss = old["loss"]
        convergence = {"type": "convergence", "violation": old.pop("gap")}
        del old["cache_mb"]
        predictor = {
            "support": self.array(support),
            "vectors": self.array(
                X[support, : 0 if old["kernel"]["name"] == "precomputed" else None]
            ),
            "z": self.array(z[:, support]),
            "tube_width": old.pop("width"),
            "tube_coupling": loss["tube_scale"] / (loss["C"] * loss["nu"] * float(weights.sum())),
            "convergence": convergence | moved(old, "tolerance steps"),
        }
        return parts | {"predictor": old | predictor}

    def piecewise(self, old: Json) -> Json:
        owners, residuals = (self.read(old.pop(key)) for key in ("owners", "errors"))
        weights = self.read(old["weights"])
        squares = np.bincount(owners, weights * residuals**2) / np.bincount(owners, weights)
        parts = {
            "donors": old["X"],
            "errors": self.bayesian_errors(old),
            "training": self.training(old),
        }
        roles = np.zeros(weights.size, np.int64)
        for key, role in ("dropped", DROPPED), ("support", SUPPORT):
            for cell in (cell for view in old["views"] for cell in view["cells"]):
                rows = self.read(cell[key])
                roles[rows] = role
                cell[key] = rows.size
        predictor = {
            "type": "blend",
            "roles": self.array(roles),
            "components": old.pop("views"),
            "trend": old.pop("trend", None),
            "trend_weight": old.pop("trend_share", 0.0),
            "cell_errors": self.array(np.sqrt(squares)),
        }
        return parts | {"predictor": old | predictor}

    def assembly(self, old: Json) -> Json:
        fits = [self.piecewise(region) for region in old.pop("regions")]
        blends = [fit["predictor"] for fit in fits]
        regions = [blend["components"][0] for blend in blends]
        component = {"type": "regions", "regions": regions} | moved(old, "tree")
        blend = blends[0] | self.stacked(blends, "cell_errors roles") | {"components": [component]}
        rows = self.stacked([fit["training"]["rows"] for fit in fits], "X y weights")
        n = self.read(rows["y"]).size
        origins = {"row": self.array(np.arange(n)), "share": self.array(np.ones(n))}
        training = self.training(rows | {"origins": origins | {"type": "origins"}})
        parts = {"donors": rows["X"], "errors": self.bayesian_errors(old), "training": training}
        return parts | {"predictor": old | blend}

    def stacked(self, nodes: list[Json], keys: str) -> Json:
        return {
            key: self.array(np.concatenate([self.read(node[key]) for node in nodes]))
            for key in keys.split()
        }

    def calibration(self, old: Json) -> Json:
        # Its residuals were in strata of their scale.
        terms = {"type": "additive", "curves": old["scale"].pop("curves"), "categories": []}
        errors = self.array(np.sort(self.read(old.pop("groups")), axis=None))
        return old | {"errors": errors, "scale": old["scale"] | {"terms": terms}}

    def scaled(self, calibration: Json, factor: float) -> Json:
        scale = calibration["scale"] | {"level": calibration["scale"]["level"] * factor}
        return calibration | {"scale": scale}

    def forward(self, old: Json) -> Json:
        center = self.array(np.zeros(self.read(old["ranges"]).shape[1]))
        learners = [
            {
                "type": "learner",
                "linear": member["ridge"] | {"type": "linear", "center": center},
                "nonlinear": member["curved"] and member["curved"] | {"training": None},
                "weight": member["share"],
            }
            for member in old.pop("members")
        ]
        errors = {"type": "forward-errors", "calibration": old.pop("calibration"), "lasting": 0.25}
        parts = {"donors": old.pop("X"), "errors": errors}
        return parts | {"predictor": old | {"type": "forward-blend", "learners": learners}}

    def local(self, old: Json) -> Json:
        regression = old["regression"]
        points, center, scale = (
            self.read(regression[key]) for key in ("points", "center", "scale")
        )
        X = np.tile(center, (len(points), 1))
        X[:, scale > 0] += points / scale[scale > 0]
        member = {"model": old, "warp": None, "share": 1.0, "weight": 1.0}
        return self.average({"X": self.array(X), "members": [member], "link": None})

    def member(self, old: Json) -> Json:
        model = old.pop("model")
        moved(model, "solver noise calibrations")
        weights = {"band_weight": old.pop("weight"), "weight": old.pop("share")}
        return model | old | weights | {"type": "member"}

    def average(self, old: Json) -> Json:
        lead = old["members"][0]
        solver = lead["model"]["solver"]
        reading = old.pop("calibration", None)
        errors = self.local_errors(
            lead["model"], reading and self.located(reading, lead), old["link"]
        )
        moved(old, "y is_pooled")
        parts = {"donors": old.pop("X"), "errors": errors}
        members = [self.member(member) for member in old["members"]]
        return parts | {
            "predictor": old | {"type": "average", "members": members, "solver": solver}
        }

    def local_errors(self, lead: Json, reading: Json, link: Json) -> Json:
        if link is not None:
            return {"type": "likelihood-errors", "reading": reading}
        if not (calibrations := lead["calibrations"]):
            return {"type": "classical-errors"}
        noise = calibrations[-1]
        weights = self.read(lead["regression"]["weights"])
        if np.ptp(weights):
            reading = reading or calibrations[0]
            if len(calibrations) == 1:  # With groups, it was that of a row of usual weight.
                noise = self.scaled(noise, math.sqrt(weights.mean()))
        return {"type": "local-errors", "noise": noise, "reading": reading}

    def located(self, calibration: Json, lead: Json) -> Json:
        # Its curves were of X, and are now of the leading member's points.
        center, scale = (self.read(lead["model"]["regression"][key]) for key in ("center", "scale"))
        places = np.cumsum(np.append(scale > 0, True)) - 1
        curves = []
        for curve in calibration["scale"]["terms"]["curves"]:
            j = curve["feature"]
            knots = self.read(curve["knots"])
            if j < scale.size:
                if scale[j] == 0:
                    continue
                knots = (knots - center[j]) * scale[j]
                if warp := lead["warp"]:
                    knots = log_modulus((knots - warp["origin"]) / warp["knee"])
            curves.append(curve | {"feature": int(places[j]), "knots": self.array(knots)})
        terms = calibration["scale"]["terms"] | {"curves": curves}
        return calibration | {"scale": calibration["scale"] | {"terms": terms}}
