"""Loaders for a data set, and the shallow alignment that is fitted in the same way."""
