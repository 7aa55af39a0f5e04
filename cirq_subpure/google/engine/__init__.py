"""The client of Google's Quantum Engine."""
