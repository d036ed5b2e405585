"""Data as other libraries hold it gives the result of the plain array, or a remedy that works."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.sparse

import xpnn

rng = np.random.default_rng(0)
X = (rng.integers(8, size=(40, 3)) * rng.integers(2, size=(40, 3))).astype(np.float32)  # exact in bfloat16
y = (X[:, 0] > 2).astype(np.int64)
FRAME = pd.DataFrame(X, columns=list("abc"))


def results(X, y, **options):
    trainer = xpnn.Trainer(xpnn.MLP([3, 4, 2], seed=0, **options), "cross_entropy")
    losses = [*trainer.fit(X, y)["loss"], *trainer.fit([(X, y)])["loss"], trainer.step(X, y)]
    return np.array([*losses, *np.ravel(trainer.net.predict(X).tolist()), *np.ravel(trainer.net.jacobian(X).tolist())])


def torch_tensor(convert):
    return lambda: convert(pytest.importorskip("torch").tensor(X))


def pydata_sparse(kind):
    return lambda: getattr(pytest.importorskip("sparse"), kind).from_numpy(X)


class GpuSparse:
    """As much of a cupyx.scipy.sparse matrix as shows without a GPU: it looks like SciPy's, and `get` gives that."""

    shape, ndim, dtype = X.shape, 2, X.dtype

    def tocsr(self):
        return self

    def __getitem__(self, rows):
        return self

    def get(self):
        return scipy.sparse.csr_matrix(X)


CONTAINERS = {
    "bfloat16": torch_tensor(lambda tensor: tensor.bfloat16()),
    "torch coo": torch_tensor(lambda tensor: tensor.to_sparse()),
    "torch csr": torch_tensor(lambda tensor: tensor.to_sparse_csr()),
    "torch sparse rows": torch_tensor(lambda tensor: tensor.to_sparse(1)),
    "pydata coo": pydata_sparse("COO"),
    "pydata gcxs": pydata_sparse("GCXS"),
    "cupyx": GpuSparse,
    "scipy dok": lambda: scipy.sparse.dok_matrix(X),
    "dask frame": lambda: pytest.importorskip("dask.dataframe").from_pandas(FRAME, 2),
    "arrow batch": lambda: pa.record_batch(FRAME),
    "nullable frame": FRAME.convert_dtypes,
}


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
@pytest.mark.parametrize("kind", CONTAINERS)
def test_inputs_in_any_container_give_the_results_of_the_array(kind):
    np.testing.assert_allclose(results(CONTAINERS[kind](), y), results(X, y), atol=1e-5)


def test_a_sparse_matrix_from_a_gpu_works_on_every_engine(engine):
    np.testing.assert_allclose(results(GpuSparse(), y, **engine), results(X, y, **engine), atol=1e-5)


@pytest.mark.parametrize("labels", [pa.array(y == 1), pa.chunked_array([y == 1]), pa.array(y), pl.Series(y == 1)])
def test_arrow_arrays_serve_as_labels(labels, on_backend):
    np.testing.assert_array_equal(results(X, labels, **on_backend), results(X, y, **on_backend))


def test_arrow_text_is_named_as_text(on_backend):
    trainer, text = xpnn.Trainer(xpnn.MLP([3, 2], **on_backend), "cross_entropy"), pa.array(["no", "yes"] * 20)
    for given in ((X, text), ([(X, text)],)):
        with pytest.raises(TypeError, match=r"holds 'no' \(row 0\).*TabularClassifier"):
            trainer.fit(*given)


@pytest.mark.parametrize(
    "lazy",
    [
        lambda: pl.from_pandas(FRAME).lazy(),
        lambda: pa.dataset.dataset(pa.table(FRAME)),
        lambda: pa.table(FRAME).to_reader(),
    ],
    ids=["polars", "dataset", "reader"],
)
def test_a_lazy_frame_gets_a_remedy_that_works(lazy):
    trainer = xpnn.Trainer(xpnn.MLP([3, 2]).standardize(FRAME), "cross_entropy")
    net, expected = trainer.net, trainer.net.predict(X)
    for call in (net.predict, net.standardize, trainer.fit, lambda X: trainer.fit(X, y), lambda X: trainer.step(X, y)):
        with pytest.raises(TypeError, match="has not loaded its rows") as caught:
            call(lazy())
        method = re.search(r"Pass X\.(\w+)\(\)", str(caught.value))[1]
        np.testing.assert_allclose(net.predict(getattr(lazy(), method)()), expected, atol=1e-6)


@pytest.mark.parametrize("given", ["rows.csv", FRAME.to_dict("list"), (row for row in X)])
def test_what_is_no_table_is_named_by_its_type(given):
    with pytest.raises(TypeError, match=f"X is a {type(given).__name__}, but it must be an array"):
        xpnn.MLP([3, 2]).predict(given)
