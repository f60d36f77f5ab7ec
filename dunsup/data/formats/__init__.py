"""Table formats: each says which files are live, and what their columns and deleted rows are."""
