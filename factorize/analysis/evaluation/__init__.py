"""The evaluation of a dictionary: its result, how it is measured, its controls, and the advice that follows."""
