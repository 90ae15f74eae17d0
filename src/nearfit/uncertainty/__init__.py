"""The noise model and calibration that every estimator's intervals share."""
