"""A module for each kind of source that `wardcast prepare` reads."""
