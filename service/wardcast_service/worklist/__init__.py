"""The open encounters, each with its latest score, for a ward to poll."""
