"""The codes of a run or of new text, as matrices and tables."""
