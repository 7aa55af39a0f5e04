"""Sweeps on a Dask cluster, whose workers see neither the store nor the data."""
