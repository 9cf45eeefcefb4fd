"""The parts of terminal tables, pages and figures that several questions share."""
