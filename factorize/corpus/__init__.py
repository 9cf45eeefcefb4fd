"""Read files as passages, cut the passages into windows, and sample the windows."""
