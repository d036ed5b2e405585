"""Compiles with llvmlite 0.44, to which numba 0.61 holds its users. It has LLVM 15."""

import re
from typing import Any

import llvmlite.binding as llvm

VECTOR_TYPE_AND_OPERANDS = re.compile(r"<(\d+) x (?:(?!<\d+ x ).)*")


def create_context() -> Any:
    """One with opaque pointers. llvmlite's own switch for them would change numba's contexts too."""
    return llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))


def tidy(module: Any, machine: Any) -> None:
    """The same passes as in later versions, from the old pass manager. The new one lacks SROA here."""
    llvm.initialize()
    with llvm.create_module_pass_manager() as passes:
        machine.add_analysis_passes(passes)
        passes.add_sroa_pass()
        passes.add_instruction_combining_pass()
        passes.add_cfg_simplification_pass()
        passes.run(module)


def translated(text: str) -> str:
    """With a constant for each lane of a splat, the old name of `memory(none)`, and pairs of bfloat16 as integers."""

    def spell_out_splats(typed: re.Match[str]) -> str:
        return re.sub(r"splat \((.*?)\)", lambda splat: f"<{', '.join([splat[1]] * int(typed[1]))}>", typed[0])

    text = VECTOR_TYPE_AND_OPERANDS.sub(spell_out_splats, text).replace("memory(none)", "readnone")
    return re.sub(r"<(\d+) x bfloat>", lambda pairs: f"<{int(pairs[1]) // 2} x i32>", text)
