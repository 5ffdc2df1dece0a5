"""The jobs that judge inputs and write an output folder: the bodies of `filter`, `scan` and `apply`."""
