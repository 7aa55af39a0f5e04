"""From a logical circuit to one that a chip can run."""
