"""Loss weights that set themselves."""
