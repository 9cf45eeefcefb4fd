"""`evaluate`: how good a dictionary is, beside random atoms and PCA."""
