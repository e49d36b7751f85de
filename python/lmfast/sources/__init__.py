"""Where rows come from, and the passes over them."""
