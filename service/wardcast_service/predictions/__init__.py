"""Scoring a question, and the record of it."""
