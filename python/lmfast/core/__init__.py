"""The factor and its solution, threads, memory and errors."""
