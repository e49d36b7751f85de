"""The statistics, as functions of problems and rows."""
