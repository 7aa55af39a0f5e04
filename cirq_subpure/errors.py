"""Failures that callers may want to catch apart. Bad input is a plain `ValueError`."""


class SubpureError(Exception):
    """The base of this package's own errors."""


class BudgetError(SubpureError, RuntimeError):
    """The next job would pass `max_repetitions` or `max_seconds`, so it was not sent."""


class AllowanceError(BudgetError):
    """A request is more than is left for its stage. Training takes this as its signal to end."""


class SamplerError(SubpureError, RuntimeError):
    """A sampler failed, or its reply does not match the request."""


class LostJobError(SamplerError):
    """A try at a job will never give a usable result."""


class OutOfTimeError(LostJobError):
    """A processor stopped a job for its length. The next try is in shorter parts."""


class PostselectionError(SubpureError, ValueError):
    """Postselection kept no shot."""


class StoreError(SubpureError, RuntimeError):
    """A store cannot be opened, read or written."""


class LimitError(SubpureError, ValueError):
    """A request is past a stated limit on qubits, samples or memory."""
