"""A network: its layers with their weights, its predictions and its files."""
