"""What a model stores of the values in its table: nothing that too few independent rows have."""

import pickle

import numpy as np
import onnx
import pandas as pd
import pytest

import xpnn


@pytest.fixture
def stored(tmp_path):
    """Gives those of some texts that are in the bytes of a model's file, its pickle or its ONNX model."""

    def stored(model, texts, exports=True):
        model.save(tmp_path / "model")
        if exports:
            xpnn.to_onnx(model, tmp_path / "model.onnx")
        contents = b"".join([pickle.dumps(model), *(path.read_bytes() for path in tmp_path.iterdir())]).lower()
        return {text for text in texts if text.lower().encode() in contents}

    return stored


def people(count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"name": [f"Ann{n}x Lee{n}x" for n in range(count)], "age": rng.normal(size=count)})
    return X.assign(town=rng.choice(["Bergen", "Napoli"], count)), rng.random(count) < 0.3


@pytest.mark.parametrize("rows", ["visits", "oversampled", "appended"])
def test_no_name_is_stored_however_often_its_row_is_there(quick, stored, rows):
    X, y = people(40 if rows == "visits" else 200)
    repeats = {"visits": 10, "oversampled": np.where(y, 5, 1), "appended": 3}[rows]
    person = np.repeat(np.arange(len(X)), repeats)
    X, y = X.iloc[person], y[person]
    if rows == "visits":
        X = X.assign(
            age=np.arange(400.0), note=[f"seen by doc{n % 5}x {'a b c ' * 4} for ann{n // 10}x" for n in range(400)]
        )
    model = quick("Classifier").fit(X, y, groups=person if rows == "visits" else None)
    assert model.column_kinds_["name"] == "ignored"
    assert stored(model, ["Bergen", *" ".join(X["name"]).split()], exports=rows != "visits") == {"Bergen"}


@pytest.mark.parametrize("min_frequency", [1, 3])
def test_no_median_knot_or_limit_is_a_number_that_one_person_alone_has(quick, tmp_path, min_frequency):
    rng = np.random.default_rng(0)
    salary, person = np.round(rng.lognormal(10, 1.5, 41), 2), np.arange(410) // 10
    model = quick(min_frequency=min_frequency).fit(salary[person, None], np.log(salary[person]), groups=person)
    xpnn.to_onnx(model, tmp_path / "model.onnx")
    constants = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "model.onnx").graph.initializer)
    numbers = np.concatenate([each.ravel() for each in constants], dtype=float)
    scaled = model._matrix(salary[:, None]).astype(float)
    forms = salary[:, None] / 2, scaled, np.round(scaled, 4)  # as a median, a limit and a knot
    found = [np.isclose(form[form != 0, None], numbers, rtol=1e-7, atol=0).any(axis=1).sum() for form in forms]
    assert all(found) if min_frequency == 1 else not any(found)


@pytest.mark.parametrize(
    ("groups", "min_frequency", "expected"),
    [(9, 3, [2, 3, 4]), (10, 3, [3, 4]), (10, 4, [4]), (10, 1, [1, 2, 3, 4]), (9, 7, [3, 4]), (2, 3, [2, 3, 4])],
)
def test_among_ten_groups_they_count_and_among_fewer_the_rows_of_two(quick, stored, groups, min_frequency, expected):
    """The value "in2groups" has three rows in each of two groups, and so on."""
    values = [(f"in{count}groups", group % groups) for count in (1, 2, 3, 4) for group in range(count)] * 3
    X = pd.DataFrame(values + [("other", group) for group in range(groups)], columns=["value", "group"])
    model = quick(min_frequency=min_frequency).fit(X[["value"]], np.arange(len(X)), groups=X["group"])
    assert stored(model, X["value"]) - {"other"} == {f"in{count}groups" for count in expected}


def test_a_number_that_is_too_rare_is_predicted_like_its_neighbours(quick):
    rng = np.random.default_rng(0)
    price = np.r_[np.repeat(np.arange(0, 200, 2), 12), np.repeat([51, 151], 4)]
    y = np.r_[np.repeat(rng.normal(size=100), 12), np.repeat([3, -3], 4)] + 0.1 * rng.normal(size=len(price))
    gaps = []
    for min_frequency in (3, 5):
        model = quick(min_frequency=min_frequency, max_epochs=8).fit(price[:, None], y)
        low, rare, high = model.predict([[50], [51], [52]])
        gaps.append(rare - max(low, high))
    assert gaps[0] > 0.3
    assert gaps[1] < 0.05


def test_a_column_that_is_ignored_although_it_repeats_gets_a_warning_and_a_remedy(quick):
    rng, region = np.random.default_rng(0), np.arange(60) // 2
    X, y = pd.DataFrame({"region": [f"r{n}" for n in region]}), rng.normal(size=30)[region] + rng.normal(size=60) / 20
    with pytest.warns(UserWarning, match="'region' is ignored although its values repeat.*min_frequency=1"):
        assert quick().fit(X, y, np.full(60, 1000)).column_kinds_ == {"region": "ignored"}
    assert (
        quick(min_frequency=1, n_members=4, max_epochs=None, compile="auto", distill=False)
        .fit(X, y, np.full(60, 1000))
        .score(X, y)
        > 0.8
    )
    with pytest.raises(ValueError, match="min_frequency"):
        quick(min_frequency=0).fit(X, y)


def test_long_descriptions_are_known_again_without_being_stored(quick, stored, tmp_path):
    rng, product = np.random.default_rng(0), np.arange(1800) // 6
    texts = np.array([" ".join(f"word{n}" for n in rng.integers(30, size=300)) for _ in range(300)])
    X, y = pd.DataFrame({"text": texts[product]}), rng.normal(size=300)[product] + 0.1 * rng.normal(size=1800)
    model = quick(max_epochs=5).fit(X, y)
    assert not stored(model, [text[:70] for text in texts], exports=False)
    model = xpnn.load(tmp_path / "model")
    assert model.score(X, y) > 0.8
    assert model.predict({"text": texts[0].upper()}) == pytest.approx(model.predict(X)[0])
