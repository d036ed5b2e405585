"""Other libraries' containers give an estimator the same model as NumPy's, or a remedy that exists."""

import numpy as np
import pytest

import xpnn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).integers(4, size=(30, 3)).astype(np.float32)
y = X[:, 0]


@pytest.fixture(params=["mlp", "tabular"])
def model(request):
    if request.param == "mlp":
        return xpnn.MLPRegressor(max_iter=2, random_state=0)
    return xpnn.TabularRegressor(1, max_epochs=1, random_state=0)


def test_a_bfloat16_tensor_is_widened(model):
    torch = pytest.importorskip("torch")
    X_narrow, y_narrow = (torch.tensor(array).bfloat16() for array in (X, y))
    np.testing.assert_array_equal(model.fit(X_narrow, y_narrow).predict(X_narrow), model.fit(X, y).predict(X))


def test_a_lazy_frame_is_told_how_to_load_its_rows(model):
    with pytest.raises(TypeError, match=r"Pass X.collect\(\)"):
        model.fit(pytest.importorskip("polars").DataFrame(X).lazy(), y)
