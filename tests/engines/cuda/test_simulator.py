"""The simulated GPU computes what NumPy does, and shows the mistakes that a real one might hide."""

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("machine")


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, A: xp.exp(A.T[::-1] / 100) * 2,
        lambda xp, A: xp.sum(A, axis=0) + xp.argmax(A, axis=0),
        lambda xp, A: A[:, :5].T @ A[:, 1::2],
        lambda xp, A: xp.cumsum(A),
        lambda xp, A: xp.searchsorted(xp.unique(A), A + 50),
        lambda xp, A: xp.argsort(A[A > 0], kind="stable"),
        lambda xp, A: xp.isfinite(A > 0),
    ],
    ids=["elementwise", "reduction", "product", "scan", "early return", "sort", "float16"],
)
def test_each_kind_of_cupys_kernels_runs(gpu, function):
    A = np.random.default_rng(0).integers(-99, 99, (70, 33)).astype(np.float64)
    np.testing.assert_allclose(function(gpu, gpu.asarray(A)).get(), function(np, A), rtol=1e-14, strict=True)


def test_a_stream_sees_anothers_work_only_if_it_waits_for_it(gpu):
    values, first, second = gpu.zeros(1), gpu.cuda.Stream(non_blocking=True), gpu.cuda.Stream(non_blocking=True)
    gpu.cuda.Device().synchronize()
    with first:
        values += 1
    with second:
        assert values.item() == 0
        second.wait_event(first.record())
        assert values.item() == 1


def test_threads_that_wait_for_each_other_are_an_error_and_not_a_hang(gpu):
    source = 'extern "C" __global__ void stuck() { if (threadIdx.x) __syncthreads(); else __syncwarp(); }'
    gpu.RawKernel(source, "stuck")((1,), (32,), ())
    with pytest.raises(RuntimeError, match="cudaErrorLaunchTimeout"):
        gpu.cuda.Device().synchronize()
    assert gpu.ones(1000).sum() == 1000
