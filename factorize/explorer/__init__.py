"""The explorer: its pages, the data that they show, and the offline report."""
