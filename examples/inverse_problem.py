"""
An equation's coefficients from data
====================================

This example recovers the damping c and the stiffness k of an oscillator, x″ + c x′ + k x = 0, from noisy measurements
of its first swings. It needs ``xpnn[plot]``.
"""

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"
EPOCHS = 1000
TRUTH = {"c": 0.6, "k": 9.0}


# %%
# The residual of the equation takes the two unknowns as parameters.
@xpnn.pure
def oscillator(xp, net, t, c, k):
    x = net(t)
    velocity = xpnn.derivative(x, t, 0)
    return (xpnn.derivative(velocity, t, 0) + c * velocity + k * x) ** 2


# %%
# The measurements cover only the first half of the time.
def exact(t, c, k):
    return np.exp(-c * t / 2) * np.cos(np.sqrt(k - c**2 / 4) * t)


times, measured_at = np.linspace(0, 8, 200)[:, None], np.linspace(0, 4, 30)[:, None]
measured = exact(measured_at, **TRUTH) + np.random.default_rng(0).normal(0, 0.03, measured_at.shape)

# %%
# The loss has a term for the equation and one for the measurements, each with its own data. ``learn`` gives the
# unknowns their starting values, and a callback records them after every iteration.
net = xpnn.MLP([1, 16, 16, 1], xpnn.activations.Sine(6.0), dtype="float64", backend=BACKEND, seed=0)
net.standardize(times)
losses = {"equation": xpnn.Objective(oscillator, learn={"c": 0.0, "k": 1.0}), "measured": "squared_error"}
trainer = xpnn.Trainer(net, losses, xpnn.BFGS())
estimates = []
trainer.fit(
    {"equation": times, "measured": (measured_at, measured)},
    epochs=EPOCHS,
    callbacks=lambda trainer, logs: estimates.append(trainer.learned),
)
for name, value in TRUTH.items():
    print(f"{name} is {value}, and was learned as {trainer.learned[name]:.3f}.")

# %%
# The equation carries the solution beyond the last measurement.
figure, (motion, unknowns) = plt.subplots(1, 2, figsize=(10, 3.3), width_ratios=[3, 2], layout="constrained")
motion.plot(times, net.predict(times), linewidth=2.5, label="network")
motion.plot(times, exact(times, **TRUTH), "k--", linewidth=0.8, label="exact")
motion.plot(measured_at, measured, ".", color="tab:red", label="measured")
motion.set(xlabel="t", ylabel="x", title="The equation carries the fit beyond the data")
motion.legend()
for name, value in TRUTH.items():
    unknowns.plot([each[name] / value for each in estimates], label=f"{name} = {trainer.learned[name]:.2f}")
unknowns.axhline(1, color="k", linestyle="--", linewidth=0.8)
unknowns.set(xlabel="iteration of BFGS", title="Each unknown over its true value")
unknowns.legend()
plt.show()
