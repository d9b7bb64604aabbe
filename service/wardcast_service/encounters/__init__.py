"""One stay of one patient, however often and by however many models it is scored."""
