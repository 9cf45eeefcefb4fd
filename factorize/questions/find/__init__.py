"""`find`: the factors that match a query or example texts."""
