"""What `print(net)` shows, and networks that are too large to make."""

import os

import pytest

import xpnn


def test_print_shows_layers_shapes_and_counts(on_backend):
    block = xpnn.Residual([xpnn.BatchNorm(40, momentum=0.5), xpnn.Dropout(0.1)])
    net = xpnn.Network([xpnn.Dense(30, 40, "relu"), block, xpnn.Dense(40, 2, bias=False)], **on_backend)
    assert [" ".join(line.split()) for line in str(net).splitlines()] == [
        f"Network of 30 inputs, float32 on {net.backend}",
        "Layer Outputs Weights Parameters",
        "0 Dense(30, 40, relu) 40 W 40x30, b 40x1 1,240",
        "1 Residual 40",
        "1.0 BatchNorm(40, momentum=0.5) gamma 40x1, beta 40x1, mean 40x1, variance 40x1 80",
        "1.1 Dropout(0.1) 0",
        "2 Dense(40, 2, identity, bias=False) 2 W 2x40 80",
        "Total 1,400",
    ]


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="Windows itself refuses memory that it lacks")
def test_a_network_too_large_for_memory_is_refused_before_a_weight_is_drawn():
    with pytest.raises(MemoryError, match=r"1,000,100,000,000 weights.* GB, but this machine has"):
        xpnn.MLP([10_000] * 10_001, init=lambda rng, shape: pytest.fail("a weight was drawn"))
