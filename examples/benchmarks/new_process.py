"""Call a contender's function in a new Python process, which imports nothing that the contender does not."""

import os
import pickle
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from cases import Case, synthetic_data

CHILD = """
import pickle, sys, time
from contenders import contender

with open(sys.argv[1], "rb") as stream:
    library, function, options = pickle.load(sys.stdin.buffer)
    problem = pickle.load(stream)
result = getattr(contender(library), function)(*problem, **options)
print(time.time(), result)
"""


def write_problem(case: Case, folder: str) -> Path:
    """A file that holds the case, X and y."""
    with (path := Path(folder, "problem.pickle")).open("wb") as stream:
        pickle.dump((case, *synthetic_data(case)), stream, protocol=5)
    return path


def call(library: str, function: str, problem: Path, variables: dict[str, str], **options: Any) -> tuple[float, float]:
    """The seconds from the launch until the function has returned, and the number that it gave."""
    environment = os.environ | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or every launch would compile the libraries' Python again
    request, start = pickle.dumps((library, function, options)), time.time()
    command = [sys.executable, "-c", CHILD, problem]
    output = subprocess.check_output(command, input=request, env=environment, cwd=Path(__file__).parent)
    end, result = map(float, output.split()[-2:])
    return end - start, result
