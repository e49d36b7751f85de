"""Generated formulas and frames, for ``test_formula_properties.py``."""
