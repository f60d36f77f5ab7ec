"""Passes over row blocks: scheduling, merging, caching and sampling."""
