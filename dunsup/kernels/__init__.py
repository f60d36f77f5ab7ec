"""Compiled loops. They see arrays only, release the GIL, and take parallelism from the caller."""
