"""One module for each change of the schema. There is no way down: restore a backup instead."""
