"""The scikit-learn estimators, and the baselines that they are compared with."""
