"""The progress bar."""

import sys
from typing import Any, Self


def progress_bar(show: bool | None, **options: Any) -> Any:
    """A tqdm bar. With `show=None` it appears only in a terminal or a notebook, once there is something to wait for."""
    from tqdm import tqdm

    return tqdm(disable=not _is_shown(show), delay=0 if show else 0.5, **options)


def _is_shown(show: bool | None) -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()) if show is None else show


class Progress:
    """Counts examples, and shows the logs of the last epoch."""

    def __init__(self, done: int, epochs: int | None, examples: int | None, show: bool | None) -> None:
        self._epochs, self._done, self._examples = epochs, done, examples
        initial, total = (0, None) if examples is None or epochs is None else (done * examples, epochs * examples)
        self._bar: Any = None
        if _is_shown(show):  # to import tqdm takes longer than a short fit
            self._bar = progress_bar(show, initial=initial, total=total, unit=" examples", unit_scale=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, examples: int) -> None:
        if self._bar is not None:
            self._bar.update(examples)

    def end_epochs(self, count: int, logs: dict[str, float]) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(self._done * self._examples - self._bar.n if self._examples else 0)
            self._bar.set_description(f"epoch {self._done}{f'/{self._epochs}' if self._epochs else ''}", refresh=False)
            self._bar.set_postfix(logs, refresh=False)
