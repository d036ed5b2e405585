"""Estimators with scikit-learn's interface. `xpnn` exports them, and imports each when it is first asked for."""
