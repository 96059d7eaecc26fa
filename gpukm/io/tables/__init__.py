"""Tables: a reader for each format, and one set of rules for choosing and converting columns.

Everything here needs pyarrow, so import it only once a table is to be read.
"""
