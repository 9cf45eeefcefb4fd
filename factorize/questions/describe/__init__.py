"""`describe`: a description of each factor in plain words, with a score."""
