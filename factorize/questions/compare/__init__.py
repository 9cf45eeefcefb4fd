"""`compare`: which factors recur in another run."""
