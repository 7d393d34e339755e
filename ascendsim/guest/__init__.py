"""The guest runs inside the target's processes, with the target's packages. Nothing here is public."""
