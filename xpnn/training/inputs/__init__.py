"""From the losses, data and metrics that a user gives to checked batches."""
