"""The public functions: each checks its arguments, runs passes, and builds a result."""
