"""`MLP`, `compose` and `load` name a network's options in their signatures, and pass each of them on."""

import inspect

import pytest

import xpnn

CHANGED = {"dtype": "float32", "precision": "bf16", "compile": True, "seed": 7}


def options_of(piece):
    parameters = inspect.signature(piece).parameters.values()
    return {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY and each.name[0] != "_"}


def same(xp, net, X):
    return net(X)


@pytest.fixture(params=["MLP", "compose", "load"])
def make(request, tmp_path):
    """Makes a network that is float64 and has the seed 3, unless the options say otherwise."""
    usual = {"dtype": "float64", "seed": 3}
    net = xpnn.MLP([2, 1], **usual)
    net.save(tmp_path / "net")
    return {
        "MLP": lambda **options: xpnn.MLP([2, 1], **usual | options),
        "compose": lambda **options: xpnn.compose(same, net, **options),
        "load": lambda **options: xpnn.load(tmp_path / "net", **options),
    }[request.param]


@pytest.mark.parametrize("piece", [xpnn.MLP, xpnn.compose, xpnn.load])
def test_a_signature_names_every_option_and_nothing_private(piece):
    assert options_of(xpnn.Network).keys() <= options_of(piece).keys()
    for parameter in inspect.signature(piece).parameters.values():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert not parameter.name.startswith("_")


def test_an_mlp_has_the_defaults_of_a_network():
    assert options_of(xpnn.Network).items() <= options_of(xpnn.MLP).items()


def test_every_option_reaches_the_network(make):
    net = make(**CHANGED)
    assert (net.dtype, net.options.precision, net.options.compile, net.seed) == tuple(CHANGED.values())
    with pytest.raises(ValueError, match="backend is 'abacus'"):
        make(backend="abacus")
    with pytest.raises(ValueError, match="device is 5"):
        make(device=5)


def test_a_seed_of_none_differs_from_one_that_is_left_out(make):
    assert (make().seed, make().dtype) == (3, "float64")
    assert make(seed=None).seed is None


def test_an_unknown_option_is_refused(make):
    with pytest.raises(TypeError, match="unexpected keyword argument 'sed'"):
        make(sed=0)
