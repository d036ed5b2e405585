"""
A variational autoencoder
=========================

This network lays MNIST's digits out in a plane, and draws a digit for any point of it. It needs ``xpnn[plot]``, and
downloads MNIST (11 MB) the first time.
"""

from dataclasses import dataclass
from statistics import NormalDist

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"
EPOCHS = 10


# %%
# A container holds the encoder and the decoder. While it trains, it draws each code at random around the mean that
# the encoder gives.
@xpnn.pure
@dataclass(frozen=True)
class VAE(xpnn.Container):
    """Its outputs are the code's two means and two log variances, and then the logits of the pixels."""

    encoder: xpnn.Layer
    decoder: xpnn.Layer

    def input_width(self):
        return self.encoder.input_width()

    def forward(self, xp, params, X, context):
        inner = self.bind(xp, params, context)
        code = inner["encoder"](X)
        z, log_variance = code[:2, :], code[2:, :]
        if context.training:
            z = z + xp.exp(log_variance / 2) * context.normal(xp, z)
        return xp.concat([code, inner["decoder"](z)])


# %%
# The loss is the negative evidence lower bound: the error of the restored pixels, plus the divergence of the code
# from a standard normal prior.
@xpnn.pure
def negative_elbo(xp, net, X):
    outputs = net(X)
    mean, log_variance, logits = outputs[:2, :], outputs[2:4, :], outputs[4:, :]
    cross_entropy = xp.logaddexp(logits, 0.0) - X * logits
    divergence = (mean**2 + xp.exp(log_variance) - log_variance - 1) / 2
    return xp.sum(cross_entropy, axis=0, keepdims=True) + xp.sum(divergence, axis=0, keepdims=True)


# %%
# An ``Objective`` needs no targets, so ``fit`` gets only the images.
(X, _), (X_test, y_test) = xpnn.datasets.mnist()
encoder = xpnn.Sequential([xpnn.Dense(784, 128, "relu"), xpnn.Dense(128, 64, "relu"), xpnn.Dense(64, 4)])
decoder = xpnn.Sequential([xpnn.Dense(2, 64, "relu"), xpnn.Dense(64, 128, "relu"), xpnn.Dense(128, 784)])
net = xpnn.Network([VAE(encoder, decoder)], backend=BACKEND, seed=0)
optimizer = xpnn.Adam(xpnn.schedules.OneCycle(5e-3, steps=500 * EPOCHS, warmup=0.1))
history = xpnn.Trainer(net, xpnn.Objective(negative_elbo), optimizer, batch_size=120).fit(X, epochs=EPOCHS)
print(f"The evidence lower bound is {-history['loss'][-1]:.1f} nats for each digit.")

# %%
# The decoder, as a network of its own, draws the digits at evenly spaced quantiles of the prior.
generator = xpnn.Network([decoder, xpnn.Activation("sigmoid")], backend=BACKEND)
generator.set_weights({name.replace("decoder.", ""): W for name, W in net.weights().items() if "decoder" in name})
ticks = [NormalDist().inv_cdf(share) for share in np.linspace(0.04, 0.96, 12)]
drawn = generator.predict([[across, up] for up in reversed(ticks) for across in ticks])

figure, (plane, digits) = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
dots = plane.scatter(*net.predict(X_test[:3000])[:, :2].T, c=y_test[:3000], s=6, cmap="tab10", linewidths=0)
plane.legend(*dots.legend_elements(), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
plane.set(title="The codes of unseen digits")
xpnn.plot.images(drawn, columns=len(ticks), limit=len(drawn), ax=digits).set_title("Digits drawn from the same plane")
plt.show()
