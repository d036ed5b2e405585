"""Training: the step as a pure function, and the trainer that runs it over data."""
