"""Judging and explaining a fit: the choice of k, silhouettes and profiles."""
