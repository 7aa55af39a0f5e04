"""The one definition of each option, for the estimators, the command line and grids alike."""
