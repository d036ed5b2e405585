"""From LLVM's intermediate language to a function that Python can call."""

import ctypes
import functools
import os
import threading
from typing import Any

import llvmlite.binding as llvm

from xpnn.engines.cpu.runtime import llvm15
from xpnn.engines.cpu.target import Target

# LLVM is not thread-safe, and a child that is forked while it runs would find it locked for ever.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]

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
    with _lock, create_context() as context, llvm.parse_assembly(text, context) as module:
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


def native_function(objects: list[bytes], target: Target, name: str, result: Any, *parameters: Any) -> Any:
    """The function `name` of some object files, linked. It releases the interpreter's lock while it runs."""
    with _lock:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(target))
        for code in objects:
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        function = ctypes.CFUNCTYPE(result, *parameters)(engine.get_function_address(name))
    function.engine = engine  # type: ignore[attr-defined]  # the code lives only as long as its engine
    return function
