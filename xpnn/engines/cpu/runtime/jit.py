"""From LLVM's intermediate language to a function that Python can call."""

import ctypes
import functools
import os
import threading
from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm

from xpnn.engines.cpu.runtime import llvm15
from xpnn.engines.cpu.target import Target

# LLVM is not thread-safe, and a child that is forked while it runs would find it locked for ever.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK._at_fork_reinit)  # type: ignore[attr-defined]

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def target_machine(target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.feature_string, opt=2, jit=True
    )


_shared_machine = functools.cache(target_machine)  # a new one takes as long to set up as a small module to compile


def machine_code(text: str, target: Target) -> bytes:
    """An object file. The text is vector code already, so tidying it up is all that is left to optimize."""
    if llvm.llvm_version_info[0] == 15:
        create_context, tidy, text = llvm15.create_context, llvm15.tidy, llvm15.translated(text)
    else:
        create_context, tidy = llvm.create_context, _tidy
    with LOCK, create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _shared_machine(target)
        module.data_layout = str(machine.target_data)
        module.verify()
        tidy(module, machine)
        return bytes(machine.emit_object(module))


def _tidy(module: Any, machine: Any) -> None:
    with llvm.create_new_module_pass_manager() as passes:
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder:
            passes.run(module, builder)


class Library:
    """Native functions that have been linked into this process. They live as long as it does."""

    def __init__(self, target: Target) -> None:
        self.addresses: dict[str, int] = {}
        with LOCK:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(target))

    def link(self, objects: Mapping[str, bytes]) -> None:
        """Add the functions that it lacks, from an object file for each. A function comes after those that it calls."""
        with LOCK:
            missing = [name for name in objects if name not in self.addresses]
            for name in missing:
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(objects[name]))
            self._engine.finalize_object()
            self.addresses |= {name: self._engine.get_function_address(name) for name in missing}

    def function(self, name: str, result: Any, *parameters: Any) -> Any:
        """One of them, for Python to call. It releases the interpreter's lock while it runs."""
        function = ctypes.CFUNCTYPE(result, *parameters)(self.addresses[name])
        function.library = self  # type: ignore[attr-defined]
        return function
