"""The colours of series, in figures and on pages."""

# Okabe and Ito's colours, which colour-blind readers can tell apart, less the yellow.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
