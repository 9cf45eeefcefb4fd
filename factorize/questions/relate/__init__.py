"""`relate`: the factors that go with a column of a table."""
