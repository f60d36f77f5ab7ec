"""Model files: a zip of JSON and plain arrays, with no pickle."""
