"""Wide registers as matrix product states. Users give and get them as quimb's."""
