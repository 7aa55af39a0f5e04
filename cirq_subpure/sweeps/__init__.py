"""Many runs from one grid, on one machine or on a cluster."""
