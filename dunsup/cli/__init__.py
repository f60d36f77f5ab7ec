"""The command line. Only `main` and `flags` load before a command runs, so help is quick."""
