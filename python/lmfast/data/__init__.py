"""From data as users hold it to one description of rows and columns."""
