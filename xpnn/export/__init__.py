"""Models for use without xpnn, made from the traced prediction."""
