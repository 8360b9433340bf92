"""What users see of an estimator: its methods, its help, and its resolved config."""

import inspect
import pydoc
import re
from dataclasses import FrozenInstanceError, fields
from pathlib import Path

import pytest
from sklearn.base import BaseEstimator
from support import KINDS, QUICK, line

import gmbtorch as gmb

CLASSES = [kind for kind, _ in KINDS.values()] + [gmb.GeoMedForecaster]
MANUAL = "".join(page.read_text("utf-8") for page in Path(__file__).parents[2].glob("docs/*.md"))


@pytest.mark.parametrize("kind", CLASSES)
def test_every_public_method_has_a_docstring_and_is_in_the_manual(kind):
    names = {name for name, _ in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"}
    own = {name for name in names - set(dir(BaseEstimator)) if not name.endswith("_request")}
    assert [name for name in own if not getattr(kind, name).__doc__] == []
    assert [name for name in own if not re.search(rf"[`.]{name}[`(]", MANUAL)] == []


@pytest.mark.parametrize("kind", [*CLASSES, gmb.GeoMedBoost])
def test_help_explains_each_option_once(kind):
    text = pydoc.render_doc(kind, renderer=pydoc.plaintext).split("Attributes:")[0]
    explained = re.findall(r"(?m)^ \| {6}(\w+): \S", text.split("Args:")[1])
    assert sorted(explained) == sorted(field.name for field in fields(kind))


def test_an_estimator_holds_only_its_options_until_it_is_fitted():
    model = gmb.GeoMedRegressor()
    assert vars(model) == model.get_params()


def test_the_config_is_frozen_has_no_auto_and_is_saved_whole(tmp_path, monkeypatch):
    X, y = line()
    model = gmb.GeoMedRegressor(**QUICK).fit(X, y)
    assert "auto" not in vars(model.config_).values()
    with pytest.raises(FrozenInstanceError):
        model.config_.shrinkage = 1
    model.save(tmp_path)
    expected = model.fit(X, y, more_rounds=1).predict(X)

    # A later release may have other defaults. The saved model goes on with its own.
    monkeypatch.setattr("gmbtorch.boosting.config._GENTLE_SHRINKAGE", 0.5)
    loaded = gmb.load(tmp_path).fit(X, y, more_rounds=1)
    assert vars(loaded.config_) | {"learners": 0} == vars(model.config_) | {"learners": 0}
    assert (loaded.predict(X) == expected).all()
