"""From a pure function to a graph, and from the graph to a schedule. Nothing here knows a layer or a processor."""


class CompileError(RuntimeError):
    """The math cannot be compiled. The message names the operation or the limit that prevents it."""
