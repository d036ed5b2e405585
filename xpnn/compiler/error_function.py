"""The error function, which the standard lacks. One formula serves every back end, both compilers and the exports."""

from collections.abc import Sequence

from xpnn.backend import Array, Namespace
from xpnn.compiler.tracer import Tracer

SATURATED = 6.0  # from here on erf rounds to 1 in float64

# The coefficients by the bits of a float, lowest first. They are least-squares fits at Chebyshev points, made in 90
# digits. In erf they leave an error below a tenth of an ulp.
NEAR_ZERO = {
    32: (0.12837916588150264, -0.3761262690358044, 0.11283597463488053, -0.026854328796067244, 0.005189311942686617,
         -0.0008018854992786387, 7.882497110086663e-05),
    64: (0.12837916709551256, -0.37612638903183543, 0.1128379167094513, -0.026866170643256995, 0.005223977607269946,
         -0.0008548325982543225, 0.00012055295112667001, -1.4924740785377576e-05, 1.6447471190594618e-06,
         -1.6208829856810202e-07, 1.3721520406351094e-08, -7.798543850549947e-10),
}  # fmt: skip
"""P in erf x = x + x P(x²), for x up to 1."""
TAIL = {
    32: (0.4275835760398047, -0.8196359993201352, 0.5697052812914809, -0.1800167920817689, -0.02622115114076409,
         0.030423149305301912),
    64: (0.427583576155807, -0.8196360443516937, 0.569708007995114, -0.18007610104718513, -0.025632379062534183,
         0.027561001442090855, 0.006425112042418671, -0.0044265935538388415, -0.002556273132696676,
         0.00030295549008341844, 0.000573207149901614, 0.000571204911978316, -0.00040094579719540256),
}  # fmt: skip
"""Q in erf x = 1 − exp(−x²) Q((x − 1) / (x + 2)), for x from 1 on."""


def erf(xp: Namespace, x: Array) -> Array:
    """The error function of each element, 2/√π ∫₀ˣ exp(−t²) dt, which the Array API lacks.

    It is within two ulps on every back end, compiled or not.

    Parameters
    ----------
    xp : namespace
        The one that the layer, activation, loss or objective was handed.
    x : array
        Real numbers.

    Returns
    -------
    array
        In the shape of `x`, and in its dtype if it holds floats.

    Notes
    -----
    The function of an objective is always traced, and may also write `xp.erf(x)`.

    Examples
    --------
    >>> deviations = np.array([1.0, 2.0, 3.0])
    >>> xpnn.erf(np, deviations / np.sqrt(2)).round(4)  # the share of a normal distribution within them
    array([0.6827, 0.9545, 0.9973])
    """
    x = 1.0 * xp.asarray(x)  # integers become floats
    bits = 64 if xp.finfo(x.dtype).bits >= 64 else 32
    clipped = xp.clip(x, -SATURATED, SATURATED)
    size, square = xp.abs(clipped), clipped * clipped
    near_zero = clipped + clipped * _polynomial(square, NEAR_ZERO[bits])
    tail = 1 - xp.exp(-square) * _polynomial((size - 1) / (size + 2), TAIL[bits])
    value = xp.where(size >= 1, xp.where(x < 0, -tail, tail), near_zero)
    return xp._marked("erf", value, x) if isinstance(value, Tracer) else value


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """c₀ + c₁ x + c₂ x² + ..., by Horner's scheme."""
    total: Array = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = coefficient + x * total
    return total
