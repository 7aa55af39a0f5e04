"""Wide registers as quimb's matrix product states. Importing this does not import quimb."""
