"""Times gpukm beside every peer that is installed. Run `python -m bench --help`."""
