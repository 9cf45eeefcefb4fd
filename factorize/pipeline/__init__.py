"""The four stages that fill a run folder."""
