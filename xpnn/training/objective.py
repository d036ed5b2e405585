"""The term of an `Objective`, whose gradient is derived from the graph of the user's function."""

import itertools
from dataclasses import dataclass, replace
from typing import Self

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.derivatives import vjp
from xpnn.compiler.purity import pure
from xpnn.compiler.smoothness import check_smoothness
from xpnn.compiler.tracer import Tracer
from xpnn.data.examples import engine_name
from xpnn.data.scaling import Scaling
from xpnn.network.network import Network
from xpnn.nn.context import Context, scramble
from xpnn.training.terms import Term, check_losses, weighted


@pure
@dataclass(frozen=True)
class ObjectiveTerm(Term):
    """Its batch, its loss and its predictions are in the user's units. `weights` holds its unknowns too."""

    scaling: Scaling
    dtype: str
    needs_graph = True

    def on(self, net: Network) -> Self:
        net.scaling.check_device(net.options.backend)
        return replace(self, scaling=net.scaling)

    def unknowns(self) -> Arrays:
        return dict(self.loss.unknowns())

    def evaluate(self, xp: Namespace, weights: Arrays, batch: Arrays, context: Context, predicts: bool) -> Arrays:
        calls, unknowns = itertools.count(), self.unknowns()
        own = {name: W for name, W in weights.items() if name not in unknowns}

        def net(X: Array) -> Array:
            X = xp.asarray(X)
            if X.ndim != 2 or X.shape[0] != self.model.input_width():
                raise ValueError(
                    f"{self.loss.name} calls the network on {X.shape[0] if X.ndim == 2 else 'a vector of'} inputs, but "
                    f"it takes {self.model.input_width()}. Inside an objective, arrays have a column per example."
                )
            call = next(calls)  # each draws its own random numbers
            inner = context if not call or context.key is None else replace(context, key=scramble(context.key + call))
            A, _ = self.model.forward(xp, own, self.scaling.to_network(xp, X, self.dtype), inner)
            return self.scaling.from_network(xp, A)

        arguments = {name: batch[engine_name(name)] for name in self.loss.array_names()}
        losses = self.loss.function(xp, net, batch["X"], **arguments, **{name: weights[name] for name in unknowns})
        losses = losses[None, :] if isinstance(losses, Tracer) and losses.ndim == 1 else losses
        check_losses(f"The objective {self.loss.name}, whose result is {losses!r},", losses, batch["X"])
        if not isinstance(losses, Tracer) or losses.dtype.kind != "f":
            raise ValueError(f"The objective {self.loss.name} must give floats, but it gives {losses.dtype}.")
        outputs, calls = {"loss": weighted(losses, batch)}, itertools.count()
        return outputs | {"prediction": net(batch["X"])} if predicts else outputs

    def gradients(
        self, xp: Namespace, weights: Arrays, batch: Arrays, context: Context, predicts: bool
    ) -> tuple[Arrays, Arrays]:
        statistics = self.model.statistics()
        trainable = {name: W for name, W in weights.items() if name not in statistics}

        def outputs_of(xp: Namespace, trainable: Arrays) -> Arrays:
            outputs = self.evaluate(xp, weights | trainable, batch, context, predicts)
            check_smoothness(xp, outputs["loss"])
            return outputs

        of_mean = {"loss": 1 / context.batch_size(batch["X"])} | ({"prediction": None} if predicts else {})
        outputs, grads = vjp(xp, outputs_of, trainable, of_mean, unused="none")
        needed = trainable.keys() - self.unknowns().keys() or trainable.keys()  # a frozen network leaves the unknowns
        if all(grads[name] is None for name in needed):
            raise ValueError(
                f"The objective {self.loss.name} does not depend on the network's weights, so nothing could be "
                "learned. Compute it from net(X), outside of any stop_gradient. For second derivatives the network "
                'needs an activation with curvature, such as "tanh".'
            )
        return outputs, {name: xp.zeros_like(weights[name]) if dW is None else dW for name, dW in grads.items()}
