"""A user's examples: read a window at a time, shuffled and scaled."""
