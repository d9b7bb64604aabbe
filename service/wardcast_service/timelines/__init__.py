"""The dry run of a timeline, and the code maps that timelines were read with."""
