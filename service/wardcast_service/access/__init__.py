"""Who may do what, and a record of who read what."""
