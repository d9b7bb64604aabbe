"""The models on offer, and a copy of each that has made a prediction."""
