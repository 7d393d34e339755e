"""The target's own loader reads a checkpoint of phantoms here, and each copy is checked. See docs/models.md."""
