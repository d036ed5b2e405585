"""Array libraries other than NumPy and CuPy: what the math needs of them, and what fills their gaps."""
