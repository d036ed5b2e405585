"""The logarithms of a classifier's probabilities, as a pure function for an engine to run."""

from xpnn.backend import Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.engines.protocol import Groups
from xpnn.network.forward import Predict
from xpnn.nn.activations import Softmax, Softplus
from xpnn.nn.context import Context

SMALLEST_EXACT = 1e-30  # a probability that float32 still holds to its full precision


@pure
class LogProbabilities(Predict):
    """log P for a model that ends in a softmax or sigmoids, with a lone sigmoid standing for two classes.

    Where P rounds to 0, its logarithm comes from the logits.
    """

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        logits, activation = self.model.split_activation()
        X = self._inputs(xp, batch["X"])
        Z, passes = logits.forward(xp, state["weights"], X, Context())
        P = activation.forward(xp, Z)
        if Z.shape[0] == 1:
            Z, P = xp.concat([-Z, Z]), xp.concat([1.0 - P, P])
        if isinstance(activation, Softmax):
            from_logits = Z - xp.max(Z, axis=0, keepdims=True) + xp.log(xp.max(P, axis=0, keepdims=True))
        else:
            from_logits = -Softplus().forward(xp, -Z)
        log_P = xp.where(P > SMALLEST_EXACT, xp.log(P), from_logits)
        return {}, {"output": self._checked(xp, X, passes, log_P)}
