"""Models as SQL, through sqlglot."""
