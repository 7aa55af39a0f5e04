"""One run from its settings: its plan, its record, and later uses of it."""
