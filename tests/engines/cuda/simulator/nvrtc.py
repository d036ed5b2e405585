"""Has NVRTC hand CuPy a library for the CPU in place of machine code for a GPU."""

import os

from cupy_backends.cuda.libs import nvrtc

from tests.engines.cuda.simulator import build


def attach():
    """Our own sources still go through the real NVRTC, with the very options that CuPy gives it."""
    sources, create, compile = {}, nvrtc.createProgram, nvrtc.compileProgram

    def create_program(source, *others):
        program = create(source, *others)
        sources[program] = source
        return program

    def compile_program(program, options):
        if not build.is_cupys(sources[program]) or "xpnn" in sources[program]:
            compile(program, options)

    def machine_code(program):
        """To the simulated driver, that is the path of a library."""
        return os.fsencode(build.kernels(sources.pop(program)))

    nvrtc.createProgram, nvrtc.compileProgram, nvrtc.getCUBIN = create_program, compile_program, machine_code
