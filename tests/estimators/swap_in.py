"""A pytest plugin that runs the MLP tests that scikit-learn installs, with our estimators in place of its own.

pytest -p tests.estimators.swap_in --pyargs sklearn.neural_network.tests.test_mlp
"""

import pytest
import sklearn.neural_network

import xpnn

LEFT_OUT = {
    # These reach for scikit-learn's private optimizer, gradient function or counters.
    "test_fit",
    "test_gradient",
    "test_learning_rate_warmstart",
    "test_adaptive_learning_rate",
    "test_n_iter_no_change",
    "test_n_iter_no_change_inf",
    # This expects a diverged fit to return, and ours raises.
    "test_mlp_diverging_loss",
}


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Swap the classes for as long as the test module is being imported."""
    ours = {name: getattr(xpnn, name) for name in ("MLPClassifier", "MLPRegressor")}
    with pytest.MonkeyPatch.context() as patch:
        for name, estimator in ours.items():
            patch.setattr(sklearn.neural_network, name, estimator)
        return (yield)


def pytest_collection_modifyitems(config, items):
    assert all(item.module.MLPClassifier is xpnn.MLPClassifier for item in items), "the swap came too late"
    config.hook.pytest_deselected(items=[item for item in items if item.originalname in LEFT_OUT])
    items[:] = [item for item in items if item.originalname not in LEFT_OUT]
