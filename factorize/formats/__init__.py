"""Export runs to other tools' formats, and import other tools' dictionaries."""
