"""The backend on any `cirq.Sampler`: its jobs, its budget and its measurements."""
