"""Derived layers on several ranks. The check is in derived_job.py."""

from pathlib import Path

from tests.training.mpi.test_jobs import assert_finished, mpiexec, pytestmark  # noqa: F401 (it skips without MPI)


def test_a_derived_backward_takes_its_batch_means_over_all_ranks():
    assert_finished(mpiexec(3, Path(__file__).with_name("derived_job.py")), 3)
