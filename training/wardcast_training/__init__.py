"""Offline work: data sets, training and evaluation."""
