"""The one path by which a run is recorded, and the typed records that it writes."""
