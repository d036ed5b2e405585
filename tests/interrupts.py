"""Ctrl-C at a chosen moment."""

import gc
import inspect
import itertools
import sys

import numpy as np


def interrupted_at(call, work, error=KeyboardInterrupt):
    """Raise `error` at that call within `work`, and give it with its traceback. None if `work` ends before.

    Python hears a signal as a function starts, and after one that is written in C.
    """
    calls = itertools.count()

    def strike(frame, event, argument):
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR  # closing one swallows any error
        if event in ("call", "c_return") and not is_generator and next(calls) == call:
            raise error

    gc.disable()  # its callbacks, which JAX and Hypothesis install, would swallow the error
    with np.errstate():  # NumPy's own context can be left half open
        try:
            sys.setprofile(strike)
            work()
        except error as raised:
            return raised
        finally:
            sys.setprofile(None)
            gc.enable()
