"""Text in: files to passages, passages to windows, windows to a sample."""
