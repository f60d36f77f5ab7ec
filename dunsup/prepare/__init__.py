"""The preparation that every estimator shares: from `columns` to `sample_weight`."""
