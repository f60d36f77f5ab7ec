"""Gaussian mixtures with mclust's covariance models."""
