"""scikit-learn estimators, for matrices; and ``FeatureEncoder``, which makes them from tables."""
