"""Which factors go with a column of a table."""
