"""The cases of the benchmark, a module for each table."""
