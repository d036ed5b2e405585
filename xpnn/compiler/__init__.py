"""From a pure function to a graph, and from the graph to a schedule. Nothing here knows a layer or a processor."""


class CompileError(RuntimeError):
    """The math cannot be compiled. The message names the operation or the limit that prevents it."""


class DefinitionError(TypeError):
    """A piece is defined in a way that no engine can run, so tracing does not report it as a `CompileError`."""
