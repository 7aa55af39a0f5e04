"""`python -m cirq_subpure` is `subpure`."""

from cirq_subpure.cli import main

if __name__ == "__main__":
    main()
