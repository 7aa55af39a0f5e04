"""Pure functions from counts to a value and its error."""
