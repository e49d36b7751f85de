"""One model: its estimates, tests and diagnostics."""
