"""For whom a model fails, and whether its patients still resemble those it was trained on."""
