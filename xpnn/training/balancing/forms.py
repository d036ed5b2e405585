"""What the traced graph of a term tells of its kind."""

from typing import NamedTuple

from xpnn.backend import Arrays, Namespace
from xpnn.compiler import CompileError
from xpnn.compiler.graph import BATCH
from xpnn.compiler.side_effects import Attributes
from xpnn.compiler.squares import is_sum_of_squares
from xpnn.compiler.trace import trace
from xpnn.engines.protocol import Groups
from xpnn.training.state import TrainingState
from xpnn.training.step import parameters, training_context
from xpnn.training.terms import Term


class Form(NamedTuple):
    """The default is that of a term which cannot be traced."""

    is_separable: bool = False
    """Whether an example's loss is the same by itself as in a batch, apart from its random numbers."""
    is_sum_of_squares: bool = False
    has_targets: bool = False
    has_derivatives: bool = False


def form_of(term: Term, state: TrainingState, data: Arrays) -> Form:
    """That of a term on such data, without any sample weights."""
    data = {name: array for name, array in data.items() if name != "weight"}
    differentiated = []

    def loss(xp: Namespace, groups: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        weights = parameters(groups, term.unknowns())
        outputs = term.evaluate(xp, weights, batch, training_context(xp, groups), predicts=False)
        differentiated.extend(xp.variables)
        return {}, outputs

    untouched = Attributes(term)
    try:
        graph = trace(loss, state.groups, data)
    except CompileError:
        return Form()
    finally:
        untouched.restore()
    over_batch = (
        node.op == "count" or BATCH in [arg.columns for arg in node.args]
        for node in graph.nodes
        if node.columns != BATCH
    )
    return Form(not any(over_batch), is_sum_of_squares(graph, "loss"), len(data) > 1, bool(differentiated))


def measurements(forms: dict[str, Form]) -> list[str]:
    """The terms that compare the network with data, which may be noisy. An equation may have arrays too."""
    has_bare_equation = any(form.has_derivatives and not form.has_targets for form in forms.values())
    return [
        name for name, form in forms.items() if form.has_targets and (has_bare_equation or not form.has_derivatives)
    ]
