"""Estimators with scikit-learn's interface. `xpnn` exports them, and imports each when it is first asked for."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "xpnn's estimators need scikit-learn. Install it with: pip install 'xpnn[sklearn]'", name="sklearn"
    ) from error
