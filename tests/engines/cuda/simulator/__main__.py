"""Runs Python with the given arguments. It and every Python process that it starts have the simulated GPU."""

import os
import sys

from tests.engines.cuda.simulator import ARCHITECTURE, build

build.everything()
paths = [build.HERE / "site", build.ROOT, os.environ.get("PYTHONPATH")]
os.environ.setdefault(ARCHITECTURE, "90")
os.environ["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
os.environ["CUPY_ACCELERATORS"] = ""  # CUB comes as machine code for a GPU
os.environ["CUPY_CACHE_DIR"] = str(build.folder() / "cupy")  # what is cached here would be garbage to a real driver
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
