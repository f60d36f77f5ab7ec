"""`python -m dunsup`."""

from dunsup.cli.main import main

if __name__ == "__main__":
    main()
