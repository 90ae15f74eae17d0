import hashlib
import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import assert_near, hills

import nearfit
from nearfit import LSSVR, SVR, LocalRegressor, NuSVR, ParNuSVR, PiecewiseSVR
from nearfit.storage import archive, schema

STORED = Path(__file__).parent / "stored"
MODELS = [
    LocalRegressor(),
    LocalRegressor(span=np.float32(0.5), degree=np.int64(2), robust_iter=2, noise="constant"),
    LocalRegressor(bandwidth=np.inf),
    SVR(),
    SVR(kernel="poly", coef0=1),
    NuSVR(kernel="matern52"),
    ParNuSVR(),
    LSSVR(kernel="linear"),
    PiecewiseSVR(),
    PiecewiseSVR("complexity", "center", "epsilon", np.random.RandomState(0)),
]


def answers(model, X, y):
    if getattr(model, "target", None) == "":  # A monitor's.
        return model.check(X.assign(y=y)).p_value.to_numpy()
    intervals = [model.predict_interval(X, 0.9, kind) for kind in ("prediction", "confidence")]
    return np.concatenate([model.predict(X), *intervals, model.p_values(X, y)], axis=None)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("p", [1, 3])
def test_a_loaded_model_is_bit_identical(model, p, tmp_path):
    X, y, _ = hills(300, p)
    X, y = (
        pd.DataFrame(X).add_prefix("x"),
        np.c_[y + 3 * (X[:, 0] > 0), -y][:, : 1 + (p > 1)].squeeze(),
    )
    model.fit(X, y, 1 + np.arange(300) % 2)
    copy = pickle.loads(pickle.dumps(model))
    nearfit.save(model, tmp_path / "a")
    loaded = nearfit.load(tmp_path / "a")
    for other in loaded, copy:
        assert_near(answers(other, 1.2 * X, y), answers(model, 1.2 * X, y), 0)
    assert loaded.feature_names_in_.tolist() == list(X)
    nearfit.save(loaded, tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/*.nearfit")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_stored_files_keep_opening(path):
    expected = json.loads((path.parent / "answers.json").read_text())[path.stem]
    X = pd.DataFrame(expected["X"])
    n = len(X)
    new = answers(nearfit.load(path), X, expected["y"])
    old = np.array(expected["answers"])
    if path.parent.name == f"v{archive.VERSION}":
        assert_near(new, old, 1e-7)
        return
    # An older file keeps its predictions, and its intervals follow today's method.
    assert_near(new[:n], old[:n], 1e-7)
    widths = np.diff(old[n : 3 * n])[::2].repeat(2)
    assert (np.abs(new - old)[n : 3 * n] <= 0.15 * widths.max() + 1e-7).all()


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("v[12]/*.nearfit")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_an_old_model_is_saved_whole_in_todays_format(path, tmp_path):
    expected = json.loads((path.parent / "answers.json").read_text())[path.stem]
    X = pd.DataFrame(expected["X"])
    old = nearfit.load(path)
    nearfit.save(old, tmp_path / "m")
    new = nearfit.load(tmp_path / "m")
    assert_near(answers(new, X, expected["y"]), answers(old, X, expected["y"]), 0)


def test_the_stored_files_hold_every_tag():
    documents = [
        zipfile.ZipFile(path).read("model.json").decode() for path in STORED.glob("v3/*.nearfit")
    ]
    assert set(re.findall(r'"type": "([\w-]+)"', "".join(documents))) >= set(schema.LAYOUTS)


@pytest.fixture(params=[LocalRegressor, SVR, PiecewiseSVR])
def saved(request, tmp_path):
    X, y, _ = hills(40, 2)
    model = request.param().fit(X, y)
    nearfit.save(model, tmp_path / "m")
    return tmp_path / "m", X, model.predict_interval(X)


def rewrite(path, change, seal):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    document = json.loads(members["model.json"])
    change(document)
    members["model.json"] = json.dumps(document).encode()
    if seal:
        members["sha256.txt"] = hashlib.sha256(b"".join(list(members.values())[:-1])).hexdigest()
    with zipfile.ZipFile(path.with_name("changed"), "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in members.items():
            new.writestr(name, content)
    return path.with_name("changed")


def test_any_damage_gives_the_right_answer_or_a_clear_error(saved):
    path, X, expected = saved
    content, rng, messages = path.read_bytes(), np.random.default_rng(0), []
    for trial in range(400):
        damaged = bytearray(content[: rng.integers(len(content))] if trial % 4 == 0 else content)
        for at in rng.integers(len(content), size=rng.integers(1, 4)) if trial % 4 else []:
            damaged[at] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            model = nearfit.load(path)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert_near(model.predict_interval(X), expected, 0)
    assert len(messages) > 300
    assert all(message.startswith(repr(str(path))) for message in messages)


def test_a_wrong_structure_is_refused_even_with_a_good_checksum(saved):
    path, _, _ = saved
    with zipfile.ZipFile(path) as file:
        fields = json.loads(file.read("model.json"))["model"]["fits"][0]["predictor"]
    for name in fields:
        for value in [[]], {"type": 0}, {"type": "array", "number": 999}:

            def change(document, name=name, value=value):
                document["model"]["fits"][0]["predictor"][name] = value

            with pytest.raises(ValueError, match="damaged"):
                nearfit.load(rewrite(path, change, seal=True))
    with pytest.raises(ValueError, match="damaged"):
        nearfit.load(
            rewrite(path, lambda d: d["model"]["fits"][0]["encoder"]["columns"].pop(), seal=True)
        )


def first_fit(document):
    return document["model"]["fits"][0]


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.update(extra=1),
        lambda d: d["model"].update(extra=1),
        lambda d: d["model"].update(method="forest"),
        lambda d: d["model"]["parameters"].append(["extra", 1]),
        lambda d: first_fit(d).update(extra=1),
        lambda d: first_fit(d)["predictor"].update(extra=1),
        lambda d: first_fit(d).update(predictor={"type": "os.system"}),
    ],
)
def test_an_unknown_name_is_from_a_newer_release(saved, change):
    with pytest.raises(ValueError, match="written by a newer release"):
        nearfit.load(rewrite(saved[0], change, seal=True))


@pytest.mark.parametrize("name", ["svr", "local-adaptive", "piecewise"])
def test_an_unknown_key_in_an_old_format_is_from_a_newer_release_too(name, tmp_path):
    (tmp_path / "m").write_bytes((STORED / "v2" / f"{name}.nearfit").read_bytes())
    changed = rewrite(tmp_path / "m", lambda d: first_fit(d)["model"].update(extra=1), seal=True)
    with pytest.raises(ValueError, match="newer release: it has the key 'extra'"):
        nearfit.load(changed)


def test_newer_altered_foreign_and_oversized_files(saved, monkeypatch):
    path, X, expected = saved
    assert_near(nearfit.load(rewrite(path, lambda d: None, False)).predict_interval(X), expected, 0)
    with pytest.raises(ValueError, match=r"newer.*Upgrade"):
        nearfit.load(rewrite(path, lambda d: d.update(version=archive.VERSION + 1), False))
    with pytest.raises(ValueError, match="checksum"):
        nearfit.load(rewrite(path, lambda d: d["model"].update(y_is_vector=False), False))
    with pytest.raises(ValueError, match="not a nearfit model"):
        nearfit.load(rewrite(path, lambda d: d.pop("format"), True))
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="would unpack"):
        nearfit.load(path)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    path, _, _ = saved
    before, model = path.read_bytes(), nearfit.load(path)
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="beyond"):
        nearfit.save(model, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]
