"""Where circuits run: exactly, or from the shots of any `cirq.Sampler`."""
