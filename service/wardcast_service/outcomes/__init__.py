"""How each encounter ended."""
