"""Each study as tables and figures."""
