"""Values keep their type in the JSON of a file, wherever they stand."""

import collections
import datetime as dt
import decimal

import numpy as np
import pandas as pd
import pytest

import xpnn
from tests.files import own_pieces as own
from tests.files.added import KEPT, OWN_CLASSES
from tests.files.checkpoints import X, y
from tests.files.pickles import SMALL
from xpnn.serialization import storage

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

VALUES = [
    *(None, True, 2**70, 0.1, np.inf, "é", b"\xff", (1, ("a", None)), decimal.Decimal("1.10"), dt.time(1, 2)),
    *(dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, tzinfo=dt.UTC), dt.timedelta(-1, 5), pd.Timedelta(-5)),
    *(pd.Timestamp(1), pd.Period("2020Q1"), pd.Interval(0, 1.5, "left"), [(1,), [2]], {3}, {(1, 2): {"list": [4]}}),
]


class Holder(xpnn.Dense):
    def __init__(self, held):
        super().__init__(1, 1)
        object.__setattr__(self, "held", held)


def typed(values):
    return [(type(value), value) for value in values]


def test_a_layer_keeps_each_kind_of_value(tmp_path):
    values = [*VALUES, np.float32(0.1), np.uint8(3)]
    xpnn.Network([Holder(values)]).save(tmp_path / "net")
    assert typed(xpnn.load(tmp_path / "net", [Holder]).layers[0].held) == typed(values)


def test_an_estimator_keeps_them_too_and_a_loss_of_ones_own(tmp_path):
    model = xpnn.MLPRegressor(loss=own.LogCosh(), **SMALL).fit(X, y)
    model.notes = VALUES
    model.save(tmp_path / "model")
    loaded = xpnn.load(tmp_path / "model", [own.LogCosh])
    assert typed(loaded.notes) == typed(VALUES)
    assert loaded.partial_fit(X, y).loss_ == model.partial_fit(X, y).loss_


@pytest.mark.parametrize("held", [collections.defaultdict(int), collections.namedtuple("Point", "x")(1), range(3)])
def test_a_layers_attribute_that_would_come_back_as_another_type_is_refused(tmp_path, held):
    with pytest.raises(TypeError, match=r"Cannot save layers\[0\].held"):
        xpnn.Network([Holder(held)]).save(tmp_path / "net")


@pytest.mark.parametrize("name", sorted(path.name for path in KEPT.glob("network_*.safetensors")))
def test_a_network_is_written_as_it_was_so_that_earlier_releases_open_it(tmp_path, name):
    xpnn.load(KEPT / name, OWN_CLASSES).save(tmp_path / name)
    np.testing.assert_equal(storage.read(tmp_path / name, "network"), storage.read(KEPT / name, "network"))
    assert b'"version":"1"' in (tmp_path / name).read_bytes()
