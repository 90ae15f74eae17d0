import numpy as np
import pandas as pd
import pytest
from support import assert_near, rms

import nearfit
from nearfit.report.figures import fit_figure
from nearfit.report.panels import Panel
from nearfit.table.effects import local_effects
from nearfit.table.frame import as_frame


@pytest.fixture(scope="module")
def stones():
    rng = np.random.default_rng(0)
    size, flaws, grade = rng.uniform(1, 3, 800), rng.uniform(0, 1, 800), rng.choice(["A", "B"], 800)
    table = pd.DataFrame(
        {"length": size + rng.normal(0, 0.01, 800), "flaws": flaws, "grade": grade}
    )
    table["width"] = 2 * size + rng.normal(0, 0.02, 800)
    table["price"] = size**2 - 3 * flaws + (grade == "A") + rng.normal(0, 0.1, 800)
    return table, nearfit.fit(table)


def test_effects_have_the_true_signs_and_sizes_and_collinear_columns_move_together(stones):
    size, flaws, grade = (part for _, part in stones[1].effects().groupby("predictor", sort=False))
    assert {size.predictor.iloc[0], size.together_with.iloc[0]} == {"length", "width"}
    truth = (size.value.astype(float) / (1 + (size.predictor == "width"))) ** 2
    assert_near(size.effect - size.effect.mean(), truth - truth.mean(), 0.12)
    assert_near(flaws.effect, -3 * (flaws.value.astype(float) - 0.5), 0.1)
    assert grade.value.tolist() == ["A", "B"]
    assert_near(grade.effect, [0.5, -0.5], 0.07)
    sds = [part.importance.iloc[0] for part in (size, flaws, grade)]
    assert_near(sds, [2.33, 3 / np.sqrt(12), 0.5], 0.12)


def test_the_plot_draws_each_effect_with_its_sign(stones):
    table, model = stones
    rows = as_frame(table[model.predictors]), table.price.to_numpy()
    figure = fit_figure([Panel(model.groups[0], *rows, "price", 0.95, "prediction")])
    _, size, flaws, grade = figure.axes
    assert "together with" in size.get_xlabel()
    assert (np.diff(size.lines[-1].get_ydata()) > 0).all()
    assert (np.diff(flaws.lines[-1].get_ydata()) < 0).all()
    assert [bar.get_height() > 0 for bar in grade.patches] == [True, False]


def test_a_loaded_model_keeps_its_scores_effects_and_report(stones, tmp_path):
    model = stones[1]
    nearfit.save(model, tmp_path / "m")
    loaded = nearfit.load(tmp_path / "m")
    assert loaded.scores.equals(model.scores)
    assert loaded.scores.rmse["PiecewiseSVR"] < 0.12 < 0.25 < loaded.scores.rmse["linear"]
    assert loaded.effects().equals(model.effects())
    loaded.report(tmp_path / "fit.html")
    assert "The effect of flaws" in (tmp_path / "fit.html").read_text("utf-8")


def test_the_effects_of_labels_are_steady_on_a_small_table():
    table = np.c_[np.arange(104) % 8, np.random.default_rng(0).random(104)]
    effect = local_effects(lambda X: X[:, 0], table, [True, False])[0]
    assert rms(effect.values - (effect.grid - 3.5)) < 0.35


@pytest.mark.parametrize(("rows", "most"), [(60, 6), (2000, 41)])
def test_each_bin_averages_several_rows(rows, most):
    table = np.random.default_rng(0).random((rows, 2))
    assert local_effects(lambda X: X.prod(axis=1), table, [False] * 2)[0].grid.size <= most


def test_a_wide_table_is_asked_about_fewer_rows():
    asked = []
    table = np.random.default_rng(0).random((2000, 300))
    local_effects(lambda X: asked.append(len(X)) or X[:, 0], table, [False] * 300)
    assert max(asked) < 500


def test_columns_that_act_by_their_difference_come_first():
    r = np.random.default_rng(0)
    inlet = r.normal(60, 10, 800)
    table = pd.DataFrame(
        {"inlet": inlet, "outlet": inlet + r.normal(5, 2, 800), "wind": r.normal(0, 1, 800)}
    )
    model = nearfit.fit(
        table.assign(y=table.outlet - inlet + 0.5 * table.wind + r.normal(0, 0.2, 800))
    )
    effects = model.effects().groupby("predictor")
    assert_near(effects.importance.first(), [2, 2, 0.5], 0.25)
    slopes = [np.polyfit(part.value.astype(float), part.effect, 1)[0] for _, part in effects]
    assert_near(slopes, [-1, 1, 0.5], 0.1)
    relevance = model.groups[0].estimator.relevance_
    assert relevance[:2].min() > 3 * relevance[2]


def test_a_bystander_of_such_a_pair_gets_no_importance():
    r = np.random.default_rng(0)
    table = r.normal(0, 10, (800, 1)) + r.normal(size=(800, 3))
    effects = local_effects(lambda X: X[:, 0] - X[:, 1], table, [False] * 3)
    sizes = {effect.columns[0]: effect.importance for effect in effects}
    assert_near([sizes[j] for j in range(3)], [2**0.5, 2**0.5, 0], 0.15)
