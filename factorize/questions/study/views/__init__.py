"""The studies as tables, figures and pages."""
