"""The report of a fit: its schema, its analyses and its output files."""
