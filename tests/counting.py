"""Measures a call's cost by a count, which unlike a time does not depend on the machine."""

import sys


def calls_in(work):
    """How many functions of Python and of C are called in `work()`, once it has been warmed up."""
    work()
    work()
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        work()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")
