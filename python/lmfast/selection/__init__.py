"""Sequences of models, and the choice among them."""
