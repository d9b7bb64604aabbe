"""The numbers of `wardcast evaluate`. Nothing here draws; see `report`."""
