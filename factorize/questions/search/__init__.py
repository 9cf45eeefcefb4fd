"""`search`: the contexts that are nearest to a word, or that fire several factors."""
