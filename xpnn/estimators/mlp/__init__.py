"""`MLPClassifier` and `MLPRegressor`, with scikit-learn's rules for training."""
