def evaluate() -> None:
    """Measure bundles on a data set's held-out patients."""
    raise NotImplementedError
