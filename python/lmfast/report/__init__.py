"""Tables, printing and plots."""
