"""Training on MPI. The checks are in jobs.py, which these tests launch on this machine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import xpnn

pytest.importorskip("mpi4py")
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
pytestmark = pytest.mark.skipif(MPIEXEC is None, reason="needs mpiexec, which the mpich wheel provides")


def mpiexec(ranks, *arguments):
    # `-m mpi4py` ends the job if a check fails on one rank.
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-m", "mpi4py", *arguments]
    environment = os.environ | {"MPIEXEC_TIMEOUT": "150"}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=180, check=False)


@pytest.fixture
def launch(tmp_path):
    script = Path(__file__).with_name("jobs.py")
    return lambda job, ranks, backend="numpy": mpiexec(ranks, script, job, tmp_path, backend)


def assert_finished(job, ranks):
    assert (job.returncode, job.stdout) == (0, f"{ranks} ranks finished\n"), job.stderr


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_with_unequal_and_empty_shards_give_the_weights_of_one_process(launch, ranks):
    assert_finished(launch("matching objectives balancing", ranks), ranks)


def test_one_rank_on_a_gpu_gives_the_weights_of_one_process(launch, backend_name):
    if backend_name != "cupy":
        pytest.skip("on NumPy, several ranks are tested")
    if not pytest.importorskip("cupy.cuda.nccl").available:
        pytest.skip("needs NCCL")
    assert_finished(launch("matching objectives", 1, backend_name), 1)


def test_ranks_draw_their_own_masks_stay_alike_stop_together_and_show_one_progress_bar(launch):
    job = launch("features changes_on_one_rank interrupts", 2)
    assert_finished(job, 2)
    assert job.stderr.count("| 0.00/") == 1


def test_a_failure_on_one_rank_raises_on_all_and_training_can_go_on(launch):
    assert_finished(launch("failures", 3), 3)


def test_a_killed_rank_ends_the_job_and_the_rerun_resumes_from_the_file_of_rank_0(launch, tmp_path):
    assert launch("killed", 2).returncode != 0
    assert [file.name for file in tmp_path.iterdir()] == ["fit-0"]
    assert_finished(launch("resumed", 2), 2)


def test_the_example_learns_the_digits():
    job = mpiexec(2, Path(__file__).parents[3] / "examples" / "data_parallel.py")
    assert re.fullmatch(r"2 ranks. Accuracy on 450 unseen digits: 9[5-9].\d%\n", job.stdout), job.stderr


def test_comm_must_be_a_communicator():
    with pytest.raises(TypeError, match="MPI.COMM_WORLD"):
        xpnn.Trainer(xpnn.MLP([2, 2]), "squared_error", comm=2)
