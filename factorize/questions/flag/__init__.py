"""`flag`: factors applied to the rows of a table."""
