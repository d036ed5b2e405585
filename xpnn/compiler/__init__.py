"""From a pure function to a graph, and from the graph to a schedule. Nothing here knows a layer or a processor."""


class CompileError(RuntimeError):
    """The math cannot be traced or compiled. The message names the operation or the limit that prevents it.

    It is a `RuntimeError`. It is raised when such math meets `compile=True`, `to_onnx` or `to_c`, is part of an
    `Objective`, or needs a derived backward pass. :doc:`/extending` lists what compiles.

    Examples
    --------
    >>> class Sorted(xpnn.ActivationFunction):
    ...     def forward(self, xp, Z):
    ...         return xp.sort(Z, axis=0)
    >>> try:
    ...     xpnn.Network([xpnn.Dense(2, 2, Sorted())], compile=True).predict([[1.0, 2.0]])
    ... except xpnn.CompileError as error:
    ...     print(error)
    The math cannot be compiled: it uses xp.sort, which the compiler does not have.
    """


class DefinitionError(TypeError):
    """A piece is defined in a way that no engine can run, so tracing does not report it as a `CompileError`."""
