"""`Run` and the few calls that users make."""
