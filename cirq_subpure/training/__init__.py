"""Objectives and optimisers. They see a backend only through its protocol."""
