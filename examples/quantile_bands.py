"""
A regression that says how sure it is
=====================================

One network predicts five quantiles at once, for data whose noise is skewed and grows with x. It needs ``xpnn[plot]``.
"""

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"


# %%
# We make up measurements to train on, and as many to test on.
def measurements(count, rng):
    x = rng.uniform(0, 10, count)
    return x[:, None], 50 + 20 * np.sin(x) + (1 + x) * rng.gumbel(size=count)


rng = np.random.default_rng(0)
(X, y), (X_test, y_test) = measurements(4000, rng), measurements(4000, rng)

# %%
# The network has an output for each level. ``standardize`` lets it take and give numbers in the data's own units.
levels = [0.05, 0.25, 0.5, 0.75, 0.95]
net = xpnn.MLP([1, 64, 64, len(levels)], "silu", backend=BACKEND, seed=0).standardize(X, y)
optimizer = xpnn.Adam(xpnn.schedules.Cosine(1e-2, steps=60 * 40))
xpnn.Trainer(net, xpnn.losses.Quantile(levels), optimizer, batch_size=100).fit(X, y, epochs=60)

# %%
# If a quantile is right, its share of unseen points lies below it.
shares = np.mean(y_test[:, None] < net.predict(X_test), axis=0)
for level, share in zip(levels, shares, strict=True):
    print(f"Unseen points below the {level:.0%} quantile: {share:.1%}")

# %%
# The bands widen with the noise.
x = np.linspace(0, 10, 300)
lowest, low, median, high, highest = net.predict(x[:, None]).T
figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
ax.scatter(X_test[:1500], y_test[:1500], s=4, color="0.3", alpha=0.5, linewidths=0, label="unseen points")
ax.fill_between(x, lowest, highest, color="tab:blue", alpha=0.2, linewidth=0, label="5% to 95%")
ax.fill_between(x, low, high, color="tab:blue", alpha=0.4, linewidth=0, label="25% to 75%")
ax.plot(x, median, color="navy", label="median")
ax.set(xlabel="x", ylabel="y", xlim=(0, 10), title="One network, five quantiles")
ax.legend(loc="upper left")
plt.show()
