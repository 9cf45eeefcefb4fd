"""`topics`: what a corpus is about, broad topics with the narrow ones under them."""
