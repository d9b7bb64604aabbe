"""Each module yields the blocks of one part of the report."""
