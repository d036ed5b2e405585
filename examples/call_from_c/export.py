"""
A surrogate for C and Fortran
=============================

This example fits a surrogate of a pendulum's period, and writes it to ``period.c`` and ``period.h``. The programs
``solve.c`` and ``solve.f90`` call it to find the length of a pendulum whose period is two seconds. Run these commands
in their folder:

.. code-block:: sh

    python export.py
    cc -O2 -I. solve.c period.c -o solve -lm && ./solve
    cc -O2 -c period.c && gfortran -O2 solve.f90 period.o -o solve && ./solve
"""

import numpy as np

import xpnn


# %%
# This function stands for a simulation that is too slow to call often.
def period(length, angle):
    """In seconds, of a pendulum that is released from `angle`, by the arithmetic-geometric mean."""
    a, b = 1.0, np.cos(angle / 2)
    for _ in range(6):
        a, b = (a + b) / 2, np.sqrt(a * b)
    return 2 * np.pi * np.sqrt(length / 9.81) / a


# %%
# The network learns from 500 of its results.
X = np.random.default_rng(0).uniform([0.5, 0.0], [2.0, 2.0], size=(500, 2))
y = period(*X.T)
net = xpnn.MLP([2, 16, 16, 1], "tanh", dtype="float64", seed=0).standardize(X, y)
xpnn.Trainer(net, "squared_error", xpnn.Adam(0.003), batch_size=32).fit(X, y, epochs=300)
# %%
# With ``jacobian=True``, the C code also gives the derivatives, which Newton's method needs.
xpnn.to_c(net, "period.c", jacobian=True)
print(f"Wrote period.c and period.h. The largest error is {np.abs(net.predict(X)[:, 0] - y).max():.1g} s.")
