"""`inspect`: any text as sums of factors."""
