"""The table of operations: what kind each is, and what it computes."""

from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    """How an operation relates to its operands, which decides what it can be fused with."""

    LEAF = "it has no operands"
    ELEMENTWISE = "operands broadcast to the node's shape, and have one dtype but for the condition of `where`"
    LOOKUP = "element (i, j) is one element of the first operand x"
    LOOP = "it is a loop of its own"
    PARTS = "an engine has added it, where its workers share a sum"
    MARK = "it equals its first operand and says how to differentiate that, so no finished graph holds one"


class Operation(NamedTuple):
    """A row of the table. An elementwise operation has the name and the meaning that it has in the standard."""

    kind: Kind
    meaning: str = ""
    floats_only: bool = False
    """Whether it is a function of real numbers, such as exp, for which integers are first made float64."""
    compares: bool = False
    """Whether it gives booleans."""
    on_booleans: str | None = None
    """The operation that it amounts to on booleans, or None if it takes none."""
    is_input: bool = False
    """Whether the caller provides its values by name."""
    in_memory: bool = True
    """False for a leaf that is computed wherever it is used."""


_FUNCTION = Operation(Kind.ELEMENTWISE, floats_only=True)
_NUMERIC = Operation(Kind.ELEMENTWISE)

OPERATIONS: dict[str, Operation] = {
    "state": Operation(Kind.LEAF, "the `variable` of that group and name", is_input=True),
    "data": Operation(Kind.LEAF, "the batch's rows of the array called `name`, as columns", is_input=True),
    "sparse": Operation(Kind.LEAF, "the same for a CSR matrix, as the right operand of a matmul", is_input=True),
    "constant": Operation(Kind.LEAF, "`Graph.constants[number]`, whose values are given at run time"),
    "literal": Operation(Kind.LEAF, "a (1, 1) `value` that is compiled in", in_memory=False),
    "count": Operation(Kind.LEAF, "the number of examples in this batch, as a (1, 1) int64", in_memory=False),
    "iota": Operation(Kind.LEAF, "0, 1, 2, ... along its one row or column", in_memory=False),
    "add": Operation(Kind.ELEMENTWISE, on_booleans="bitwise_or"),
    "subtract": _NUMERIC,
    "multiply": Operation(Kind.ELEMENTWISE, on_booleans="bitwise_and"),
    "divide": _NUMERIC,
    "remainder": _NUMERIC,
    "negative": _NUMERIC,
    "abs": Operation(Kind.ELEMENTWISE, on_booleans="abs"),
    "maximum": Operation(Kind.ELEMENTWISE, on_booleans="bitwise_or"),
    "minimum": Operation(Kind.ELEMENTWISE, on_booleans="bitwise_and"),
    **dict.fromkeys(("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "floor"), _FUNCTION),
    **{
        name: Operation(Kind.ELEMENTWISE, compares=True, on_booleans=name)
        for name in ("equal", "not_equal", "less", "less_equal")
    },
    **{
        name: Operation(Kind.ELEMENTWISE, on_booleans=name)
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert", "where")
    },
    "bitwise_left_shift": _NUMERIC,
    "bitwise_right_shift": _NUMERIC,
    "cast": Operation(Kind.ELEMENTWISE, "x in the node's dtype"),
    "copy": Operation(Kind.ELEMENTWISE, "x, broadcast"),
    # Engines clamp an index, so that they stay inside x. The graph's own check reports one that was out of range.
    "transpose": Operation(Kind.LOOKUP, "x[j, i]"),
    "slice": Operation(Kind.LOOKUP, "x[start + i, j]"),
    "take_rows": Operation(Kind.LOOKUP, "x[index[i, j], j], where the index is the second operand and broadcasts"),
    "take_columns": Operation(Kind.LOOKUP, "x[i, index[0, j]]"),
    "matmul": Operation(Kind.LOOP, "`flips` transposes operands first. A dense one has at least 2 rows and 2 terms"),
    "reduce": Operation(Kind.LOOP, "the `reduction` along `axis`, which is kept"),
    "scatter": Operation(Kind.LOOP, "column c sums the columns j of the first operand for which index[0, j] = c"),
    "concat": Operation(Kind.LOOP, "the operands one below the other"),
    "sum_of_parts": Operation(Kind.PARTS, "the total of the partial sums that the workers left in x"),
    "stop_gradient": Operation(Kind.MARK, "x, as a constant"),
    "argument": Operation(Kind.MARK, "x, as a variable of its own to differentiate for"),
    "alias": Operation(Kind.MARK, "x, as an array of its own that changes as the second operand, which equals it"),
    "derivative": Operation(Kind.MARK, "x, as an array of its own, which is a derivative of the second operand"),
    "custom_vjp": Operation(Kind.MARK, "x, whose gradient for the other operands comes from a function"),
    **dict.fromkeys(
        ("pow", "logaddexp", "asin", "acos", "atan2", "asinh", "erf"),
        Operation(Kind.MARK, "x, which is that function of the other operands"),
    ),
    "one_sided_maximum": Operation(Kind.MARK, "x, the larger of the other operands, which at a tie is the second"),
    "sign": Operation(Kind.MARK, "x, the sign of the second operand"),
    "vector_norm": Operation(Kind.MARK, "x, a norm of the second operand, which has no derivative where it is 0"),
    "singular": Operation(Kind.MARK, "x, which has no derivative for the second operand"),
    "must_stay_zero": Operation(Kind.MARK, "x, which is 0 where the second operand is, and else NaN"),
    "clipping": Operation(Kind.MARK, "x, the condition under which an operand of a maximum or a minimum is its result"),
    "callback": Operation(Kind.LOOP, "the column that the interpreter's callback of that `number` makes of x"),
}

ELEMENTWISE = frozenset(name for name, operation in OPERATIONS.items() if operation.kind is Kind.ELEMENTWISE)
