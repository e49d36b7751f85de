"""Looks for slow corners: every public function, on random shapes and through every source."""
