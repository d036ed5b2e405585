"""Export to C99. It starts from the traced graph, so it knows no layer and works for a user's own."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from xpnn.export.c_graph import CFunction, Constants
from xpnn.export.c_names import function_name, quoted
from xpnn.export.c_operations import TYPES, Operations
from xpnn.export.traced import traced
from xpnn.network.network import Network, require_network
from xpnn.network.options import FloatType
from xpnn.serialization import storage
from xpnn.version import __version__

MOST_WEIGHTS = 10_000_000  # which make a file of 150 MB or more, and a compiler takes gigabytes for that
LARGEST_STACK = 512 << 10  # bytes: what a new thread gets on macOS, and half of a program's stack on Windows
COARSEST_INPUT = 1e-3  # the gap between neighbouring floats that an input may have, in its standard deviations
SIGNATURE = "A neural network, written by xpnn"
ESTIMATES = {"location": "mean", "scale": "standard deviation"}


def to_c(net: Network, path: storage.FilePath, *, jacobian: bool = False, dtype: FloatType | None = None) -> None:
    """Write a network's prediction for one example as C99 that needs only `math.h`, with a header beside it.

    `model.c` holds the weights and the scaling, and defines `void model(const T *x, T *y)`. The header `model.h` adds
    the constants `model_inputs` and `model_outputs`, and also works from C++. See :doc:`/files`.

    Parameters
    ----------
    net : Network
        The network, with up to 10 million weights. For an MLP estimator, pass its `network_`.
    path : str or os.PathLike
        The file to write, which must end in `.c`. Its stem names the functions, with underscores for hyphens, dots and
        spaces. That name must be an ASCII identifier of up to 54 characters that starts with a letter. Names that C,
        C++ or the C library already use, such as `int`, `gamma` and `time`, are refused.
    jacobian : bool, default False
        Whether to define `void model_jacobian(const T *x, T *y, T *J)` too. `J[i * model_inputs + j]` is the
        derivative of `y[i]` with respect to `x[j]`, so Fortran declares it as `J(inputs, outputs)`. Unless the network
        has more outputs than inputs, this stores each matrix a second time, transposed.
    dtype : {"float32", "float64"} or dtype, optional
        Whether T is `float` or `double`. The default is the type that `predict` answers in, which is `double` if the
        network is float64 or its targets were standardized on float64 data.

    Raises
    ------
    FileExistsError
        If the source or the header exists and xpnn did not write it. Both then stay as they are, as they do after any
        other error.
    ValueError
        If the code would need more than 512 KiB of stack. Also if the default type is `float`, but that cannot resolve
        a thousandth of a standardized input's deviation. Pass `dtype="float64"` then.
    CompileError
        If a layer cannot be traced.

    Notes
    -----
    The weights are constants, and nothing is allocated or kept, so any number of threads may call at once. The arrays
    must not overlap. A comment at the top of both files states the bytes of stack, and lists the inputs and outputs by
    name if the network was trained on a table.

    A NaN or an infinity in `x` makes all results NaN. The categories of an `Embedding` are passed as floats in `x`. A
    value that is no category makes all results NaN too, as does any other index that is out of range.

    Link with `-lm`. Leave out `-ffast-math`, which drops the code's tests for NaN and reorders its sums. The tests
    build the code with `-std=c99 -Wall -Wextra -Werror -pedantic`. For every layer and activation, they hold it to
    `predict` and `jacobian` within 2e-5 in float32 and 1e-12 in float64, relative and absolute.

    Examples
    --------
    >>> from pathlib import Path
    >>> xpnn.to_c(xpnn.MLP([3, 8, 2]), "model.c", jacobian=True)
    >>> for line in Path("model.h").read_text().splitlines():
    ...     if line.endswith(";"):
    ...         print(line)
    enum { model_inputs = 3, model_outputs = 2 };
    void model(const float *x, float *y);
    void model_jacobian(const float *x, float *y, float *J);
    """
    require_network(net)
    source = Path(path).expanduser()
    name, header = function_name(source), source.with_suffix(".h")
    for file in (source, header):
        text = file.read_bytes() if file.is_file() else b""
        if text and SIGNATURE.encode() not in text:
            raise FileExistsError(f"{file} belongs to other code, and would be overwritten. Choose another path.")
    weights = sum(W.shape[0] * W.shape[1] for W in net.variables.values())
    if weights > MOST_WEIGHTS:
        raise ValueError(f"The network has {weights:,} weights, but a C file holds {MOST_WEIGHTS:,}. Use to_onnx.")

    dtype = np.dtype(_default_dtype(net) if dtype is None else dtype)
    graphs = [traced(net, dtype, jacobian=each, is_strict=True) for each in (False, True)[: 1 + bool(jacobian)]]
    T, operations, constants = TYPES[dtype.name], Operations(name), Constants(name)
    prototypes = [f"void {name}(const {T} *x, {T} *y)", f"void {name}_jacobian(const {T} *x, {T} *y, {T} *J)"]
    functions = {head: CFunction(each, operations, constants) for head, each in zip(prototypes, graphs, strict=False)}
    stack = max(function.stack for function in functions.values())
    if stack > LARGEST_STACK:
        raise ValueError(
            f"The C code would keep {stack >> 10:,} KiB on the stack, but only {LARGEST_STACK >> 10} are safe. "
            "Use narrower layers, or to_onnx."
        )

    comment = _comment(net, list(functions), stack)
    code = "\n\n".join(f"{head}\n{{\n{function.body}\n}}" for head, function in functions.items())
    used = set(re.findall(r"\w+", code))
    parts = [comment, f'#include <math.h>\n\n#include "{header.name}"']
    if any(node.dtype.endswith("int32") for each in graphs for node in each.graph.nodes):
        parts.append(f"typedef char {name}_needs_int_of_32_bits[sizeof(int) == 4 ? 1 : -1];")
    parts += [constants.definition(array) for array in constants.arrays if array in used]
    parts += [definition for helper, definition in operations.definitions.items() if helper in used]
    _replace_both(header, _header(net, name, comment, list(functions)), source, "\n\n".join([*parts, code]))


def _replace_both(header: Path, declarations: str, source: Path, code: str) -> None:
    """If the source cannot be written, the old one gets its header back."""
    old = header.read_bytes() if header.is_file() else None
    storage.replace_file(header, f"{declarations}\n".encode("ascii"))
    try:
        storage.replace_file(source, f"{code}\n".encode("ascii"))
    except BaseException:
        if old is None:
            header.resolve().unlink()
        else:
            storage.replace_file(header, old)
        raise


def _default_dtype(net: Network) -> np.dtype:
    """What `predict` answers in, unless inputs of that type would have lost what the network has learned from."""
    inputs, targets = net.scaling.inputs, net.scaling.targets
    dtype = np.result_type(net.dtype, net.dtype if targets is None else targets.center)
    if inputs is not None and dtype != np.result_type(dtype, inputs.center):
        with np.errstate(all="ignore"):
            gaps = np.spacing((np.abs(inputs.center) + inputs.spread).astype(dtype)) / inputs.spread
        coarse = np.flatnonzero(~(gaps <= COARSEST_INPUT) & (inputs.spread != 1))  # a constant's spread is 1
        if len(coarse):
            center, spread = inputs.center[0, coarse[0]], inputs.spread[0, coarse[0]]
            raise ValueError(
                f"The network answers in float32, but a float is too coarse for input {coarse[0]}, which is about "
                f'{center:g} ± {spread:g}. Pass dtype="float64", and call the C function with doubles.'
            )
    return dtype


def _header(net: Network, name: str, comment: str, prototypes: list[str]) -> str:
    guard = f"XPNN_{name}_H"
    return "\n\n".join(
        [
            comment,
            f"#ifndef {guard}\n#define {guard}",
            f"enum {{ {name}_inputs = {net.widths[0]}, {name}_outputs = {net.widths[-1]} }};",
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            "\n".join(f"{prototype};" for prototype in prototypes),
            "#ifdef __cplusplus\n}\n#endif",
            "#endif",
        ]
    )


def _comment(net: Network, prototypes: list[str], stack: int) -> str:
    inputs, outputs = net.widths[0], net.widths[-1]
    lines = [f"{SIGNATURE} {__version__}. It takes and gives one example, in the units of its data.", ""]
    lines += [prototypes[0], f"    Reads x[{inputs}], and writes y[{outputs}]."]
    for prototype in prototypes[1:]:
        lines += [prototype, f"    Also writes J[{outputs * inputs}], where J[i * {inputs} + j] is dy[i] / dx[j]."]
        lines += [f"    In Fortran that is J({inputs}, {outputs})."]
    for array, meanings in (("x", _inputs(net)), ("y", _outputs(net))):
        if any(meanings):
            lines += ["", *(f"{array}[{n}]  {meaning}" for n, meaning in enumerate(meanings) if meaning)]
    lines += ["", "The arrays must not overlap. Any number of threads may call at once: nothing is kept or allocated,"]
    lines += [f"and the local arrays take {stack:,} bytes of stack. Link with -lm, and do not use -ffast-math."]
    return "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in lines) + " */"


def _inputs(net: Network) -> list[str]:
    names = [quoted(name) for name in net.columns.get("X", ())] or [""] * net.widths[0]
    for column in net.model.index_columns():
        names[column] = f"{names[column]} (a category from 0 on: any other value makes the results NaN)".lstrip()
    return names


def _outputs(net: Network) -> list[str]:
    """The targets' names, where each output is one of them, or is the mean or the deviation of one."""
    names, kinds = [quoted(name) for name in net.columns.get("y", ())], net.model.split_activation()[1].estimates
    if len(kinds) > 1:
        names = names or [f"target {n}" for n in range(net.widths[-1] // len(kinds))]
        names = [f"the {ESTIMATES.get(kind, quoted(kind))} of {name}" for kind in kinds for name in names]
    return names if len(names) == net.widths[-1] else []
