"""Subroutines: functions that only kernels call, and that are optimised only as part of those.

Numba turns every function into machine code, together with all that it calls. For kernels made of
many small functions that is the same work over and over, and took minutes. A subroutine stays
LLVM IR until a kernel links it in. Called from Python, it is the plain function.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from llvmlite import binding, ir
from numba import types
from numba.core import codegen, compiler, registry
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])
_MANGLED = "_ZN"  # How the name of a compiled Python function begins.


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Nothing is optimised before the whole kernel is there."""
        module.data_layout = self._codegen._data_layout


class _SubroutineLibrary(_Library):
    def finalize(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = binding.Linkage.linkonce_odr
        reached = [it for callee in self._linking_libraries for it in _with_callees(callee)]
        # Callers come first, as the linker takes only the functions that are already called.
        self.callees = list(dict.fromkeys(reversed(reached)))[::-1]
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        module = self._final_module.clone()
        for callee in self.callees:
            is_ours = isinstance(callee, _SubroutineLibrary)
            code = callee._final_module if is_ours else callee._get_module_for_linking()
            module.link_in(code, preserve=True)
        return module


def _with_callees(library: Any) -> list[Any]:
    return [library, *library.callees] if isinstance(library, _SubroutineLibrary) else [library]


class _KernelLibrary(_Library):
    def _optimize_final_module(self) -> None:
        """Numba's own first inlines without optimising, which multiplies the work.

        LLVM drops the arguments that a private callee never reads, as most of a named tuple's are.
        Internal linkage would not do. It keeps the name, and the loader then takes the altered
        function for the kernel of that name.
        """
        for function in self._final_module.functions:
            is_callee = function.linkage == binding.Linkage.linkonce_odr
            if is_callee and function.name.startswith(_MANGLED):
                function.linkage = binding.Linkage.private
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def _get_module_for_linking(self) -> Any:
        """The cache keeps this beside the machine code. No kernel is linked, so names will do."""
        names = ir.Module()
        for function in self.get_defined_functions():
            stub = ir.Function(names, ir.FunctionType(ir.VoidType(), []), function.name)
            ir.IRBuilder(stub.append_basic_block()).unreachable()
        return binding.parse_assembly(str(names))


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Subroutine(NamedTuple):
    signature: Any
    description: Any
    library: _SubroutineLibrary


@cache
def _to_ir(function: Callable[..., Any], arguments: tuple[Any, ...], inline: bool) -> _Subroutine:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", inline
    typing, target = registry.cpu_target.typing_context, registry.cpu_target.target_context
    library = _SubroutineLibrary(target.codegen(), function.__qualname__)
    made = compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)
    made.fndesc.typemap = made.fndesc.calltypes = None  # They would keep all of Numba's IR alive.
    return _Subroutine(made.signature, made.fndesc, library)


def _callable_type(
    function: Callable[..., Any], signature_of: Callable[..., Any], generate: Callable[..., Any]
) -> Any:
    class _Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return None if keywords else signature_of(*map(types.unliteral, arguments))

    lower_builtin(function, types.VarArg(types.Any))(generate)
    return types.Function(_Typing)


def compiles_to(
    signature_of: Callable[..., Any], generate: Callable[..., Any]
) -> Callable[[Function], Function]:
    """Let kernels call a function, by position only. Python's calls run its body."""

    def decorate(function: Function) -> Function:
        infer_global(function, _callable_type(function, signature_of, generate))
        return function

    return decorate


def subroutine_type(function: Callable[..., Any], inline: bool) -> Any:
    """What a kernel sees when it names the function."""

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = _to_ir(function, signature.args, inline)
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.description, signature, values)

    return _callable_type(function, lambda *kinds: _to_ir(function, kinds, inline).signature, call)
