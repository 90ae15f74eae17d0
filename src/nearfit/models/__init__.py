"""The scikit-learn estimators: they validate, encode and call the three stages."""
