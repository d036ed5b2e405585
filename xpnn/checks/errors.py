"""Errors that name a row of a user's data."""


class RowError(ValueError):
    """An error about one row. `message` says "{row}" for its number, which a reader of windows can then correct."""

    def __init__(self, message: str, row: int = 0) -> None:
        self.message = message
        self.move_to(row)

    def move_to(self, row: int) -> None:
        """Name this row instead."""
        self.row, self.args = row, (self.message.replace("{row}", str(row)),)


class RowTypeError(RowError, TypeError):
    """A row holds something that is not a number."""
