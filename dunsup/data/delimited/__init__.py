"""CSV files: finding their dialect, parsing them block by block, and typing their columns."""
