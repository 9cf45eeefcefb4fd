"""What attention heads look at, after Clark et al. 2019."""
