"""When to compile. Under compile="auto", that is once compiled code would have saved the time that compiling takes."""

import math
import warnings

from xpnn.backend import Arrays
from xpnn.checks import is_sparse
from xpnn.compiler import CompileError
from xpnn.engines.compiling import why_no_compiler
from xpnn.engines.options import Options
from xpnn.engines.protocol import State

# Rough seconds. They are constants, never timings, so that a program repeats exactly.
COMPILE_SECONDS_PER_MATRIX = 0.012
TRACE_SECONDS_PER_MATRIX = 6e-4
EAGER_SECONDS_PER_MATRIX = 3e-5  # Python's overhead in one step
EAGER_SECONDS_PER_ELEMENT = 5e-9  # passes over memory that fusing saves
# A fit is often one of many, as in a search, and all but the first find their code in the cache in a thirtieth of the
# time. Its bits must not depend on the cache. So it counts on the geometric mean of the two times: √30 is about 5.
FITS_PER_COMPILE = 5
# NVRTC takes 1.4 s for 784-128-10 under Adam. With its code in CuPy's cache, tracing, planning and checking remain,
# which are put at a sixth of that.
GPU_COMPILE_SECONDS, GPU_COMPILE_SECONDS_PER_MATRIX, GPU_FITS_PER_COMPILE = 0.6, 0.06, 2.5
# On a GPU each operation takes longer to start, and passes over memory are faster.
GPU_MATRIX_FACTOR, GPU_ELEMENT_FACTOR = 2.5, 0.004


class CompilePolicy:
    """Counts the work of one kind, such as training or predicting, both as it is announced and as it is run.

    Examples pass through the matrices of the first group of `state`. Work that `trains` also rewrites all the state.
    """

    def __init__(self, options: Options, state: State, *, trains: bool = False) -> None:
        self.options = options
        self.seconds_saved = 0.0
        """What compiled code would have saved on all the work so far."""
        self.announced = 0
        """How many examples of that work are still to come."""
        self._obstacle: str | None = None

        on_gpu = options.backend.name == "cupy"
        sizes = [math.prod(array.shape) for variables in state.values() for array in variables.values()]
        widths = [W.shape[0] for W in next(iter(state.values()), {}).values()]
        per_element = EAGER_SECONDS_PER_ELEMENT * (GPU_ELEMENT_FACTOR if on_gpu else 1)
        self._compile_seconds, self._fits = COMPILE_SECONDS_PER_MATRIX * len(sizes), float(FITS_PER_COMPILE)
        if on_gpu:
            self._compile_seconds = GPU_COMPILE_SECONDS + GPU_COMPILE_SECONDS_PER_MATRIX * len(sizes)
            self._fits = GPU_FITS_PER_COMPILE
        self._trace_seconds = TRACE_SECONDS_PER_MATRIX * len(sizes)
        self._per_step = EAGER_SECONDS_PER_MATRIX * (GPU_MATRIX_FACTOR if on_gpu else 1) * len(sizes)
        if trains:
            self._per_step += per_element * sum(sizes)
        self._per_example = per_element * sum(widths)
        self._per_sparse_entry = EAGER_SECONDS_PER_ELEMENT * sum(widths[:1])  # it brings in a column of the first

    def announce(self, data: Arrays, examples: int, batch_size: int, *, may_repeat: bool = True) -> None:
        """At least this many examples like those of `data` will follow, so a long fit compiles at its first step."""
        if examples > self.announced:
            fits = self._fits if may_repeat else 1
            self.seconds_saved += fits * self._saving(data, examples - self.announced, batch_size)
            self.announced = examples

    def wants_compiled(self, data: Arrays, examples: int, batch_size: int, *, traces_anew: bool) -> bool:
        """Count a run that is about to be made, and say whether it should be compiled, perhaps after a trace."""
        if self.options.must_compile:
            if obstacle := why_no_compiler(self.options.backend):
                raise CompileError(f'{obstacle} Pass compile=False or "auto" to run eagerly.')
            return True
        if self.options.compile is False or self._obstacle:
            return False
        is_announced, self.announced = self.announced >= examples, max(0, self.announced - examples)
        saving = self._saving(data, examples, batch_size)
        if traces_anew and saving < self._trace_seconds:
            return False
        self.seconds_saved += 0.0 if is_announced else saving
        if self.seconds_saved < self._compile_seconds:
            return False
        self._obstacle = why_no_compiler(self.options.backend)
        return not self._obstacle

    def give_up(self, error: CompileError) -> None:
        """Run eagerly from now on and say so once, or raise `error` if eager code will not do."""
        if self.options.must_compile:
            raise error
        self._obstacle = str(error)
        warnings.warn(f"Running eagerly, which is slower. {error}", RuntimeWarning, stacklevel=3)

    def explanation(self, data: Arrays, batch_size: int) -> str:
        """Whether the work so far calls for compiled code and why, or how many passes over `data` would."""
        if self.options.must_compile:
            asked = "compile=True" if self.options.compile is True else f'precision="{self.options.precision}"'
            return f"It is compiled, because of {asked}."
        if self.options.compile is False:
            return "It runs eagerly, because of compile=False."
        if obstacle := self._obstacle or why_no_compiler(self.options.backend):
            return f"It runs eagerly. {obstacle}"
        if self.seconds_saved >= self._compile_seconds:
            return "It is compiled, because the work so far repays that."
        per_epoch = self._fits * self._saving(data, next(iter(data.values())).shape[0], batch_size)
        epochs = math.ceil((self._compile_seconds - self.seconds_saved) / per_epoch)
        return f"It runs eagerly until the work repays compiling, as a fit of {epochs:,} epochs on this data would."

    def _saving(self, data: Arrays, examples: int, batch_size: int) -> float:
        entries = sum(array.nnz / array.shape[0] for array in data.values() if is_sparse(array))
        per_example = self._per_example + entries * self._per_sparse_entry
        return float(math.ceil(examples / batch_size) * self._per_step + examples * per_example)


class CompileAtOnce(CompilePolicy):
    """Takes compile="auto" to mean from the first run, whatever its size."""

    def announce(self, data: Arrays, examples: int, batch_size: int, *, may_repeat: bool = True) -> None:
        pass

    def _saving(self, data: Arrays, examples: int, batch_size: int) -> float:
        return self._compile_seconds
