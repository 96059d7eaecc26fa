"""Where the rows are, and the checks they pass on the way in."""
