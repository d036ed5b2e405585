"""Training for rows that come later than the training rows."""
