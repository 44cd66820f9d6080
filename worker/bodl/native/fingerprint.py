"""The kernel cache's key: a digest of all the source that a module's kernels can reach."""

import ast
import functools
import hashlib
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path


@functools.cache
def fingerprint(source: Path, module: str) -> str:
    """Covers the name and the text of a module, and of each of our modules that it reaches.

    Names count, because cached code refers to modules and types by name.
    """
    reached = {module: source}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        for found, path in _imported_modules(reached[name], name).items():
            if found not in reached:
                reached[found] = path
                waiting.append(found)
    digest = hashlib.sha256()
    for name, path in sorted(reached.items()):
        digest.update(name.encode() + b"\0" + _text_digest(path))
    return digest.hexdigest()[:16]


@functools.cache
def _text_digest(source: Path) -> bytes:
    return hashlib.sha256(source.read_bytes()).digest()


@functools.cache
def _imported_modules(source: Path, module: str) -> dict[str, Path]:
    package = module.partition(".")[0]
    root = source.parents[module.count(".") + (source.name == "__init__.py")]
    names = (name for name in _imports(source, module) if name.startswith((package, "bodl")))
    return dict(found for name in names for found in _providers(name, package, root))


def _parsed_to_last_import(text: bytes) -> ast.Module:
    """Every command pays for this at its start, and imports are a small part of a file."""
    end = text.find(b"\n\n", max(text.rfind(b"import"), 0))
    try:
        return ast.parse(text[:end] if end >= 0 else text)
    except SyntaxError:  # The cut fell inside a statement.
        return ast.parse(text)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """At any depth. It is far quicker than `ast.walk`, which also visits every expression."""
    for block in ("body", "orelse", "finalbody", "handlers", "cases"):
        for statement in getattr(node, block, ()):
            yield statement
            yield from _statements(statement)


def _imports(source: Path, module: str) -> list[str]:
    """The dotted name of everything that the file imports, in any form and at any depth."""
    package = module if source.name == "__init__.py" else module.rpartition(".")[0]
    names = []
    for node in _statements(_parsed_to_last_import(source.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{base}.{alias.name}" for alias in node.names]
    return names


@functools.cache
def _source(name: str, own_package: str, own_root: Path) -> Path | None:
    package = name.partition(".")[0]
    root = own_root
    if package != own_package:
        spec = importlib.util.find_spec(package) if package.startswith("bodl") else None
        if spec is None or spec.origin is None:
            return None
        root = Path(spec.origin).parents[1]
    base = os.path.join(root, *name.split("."))
    files = filter(os.path.isfile, (f"{base}.py", os.path.join(base, "__init__.py")))
    return next(map(Path, files), None)


def _providers(imported: str, own_package: str, own_root: Path) -> Iterator[tuple[str, Path]]:
    """The module of that name, or else the module or the `__init__` that holds the name."""
    for name in (imported, imported.rpartition(".")[0]):
        if path := _source(name, own_package, own_root):
            yield name, path
            return
