"""A user's table: its texts with their codes, and its other columns as classes, numbers or dates."""
