"""Counts traces."""

import contextlib

import pytest

from xpnn.compiler.builder import GraphBuilder


@contextlib.contextmanager
def counting_traces():
    """A list that gets an entry for each graph that is made."""
    traces, finish = [], GraphBuilder.finish
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GraphBuilder, "finish", lambda *arguments: traces.append(None) or finish(*arguments))
        yield traces
