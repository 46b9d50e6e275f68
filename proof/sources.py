"""A digest of the source that some definitions depend on, without comments or layout.

It follows names from one top-level statement to another, and through imports. A class counts whole.
"""

import ast
import hashlib
import importlib.util
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# What judges are made of. The code under proof counts by what it generates instead.
_FOLLOWED = ("proof", *(f"tilecast.{x}" for x in ("exact", "formats", "plans", "control")))
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)

Name = tuple[str, str]  # a module, and a name in it


@cache
def source_digest(*roots: Name) -> str:
    seen, waiting, texts = set(), list(roots), set()
    while waiting:
        if (found := waiting.pop()) in seen:
            continue
        seen.add(found)
        module, name = found
        for statement in _statements(module).get(name, []) + _statements(module).get("", []):
            texts.add(f"{module}: {_text(statement)}")
            waiting += _uses(statement, module)
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()


@cache
def _statements(module: str) -> dict[str, list[ast.stmt]]:
    """By the names that they bind. Under "" are those that bind none, and may change any."""
    by_name: dict[str, list[ast.stmt]] = {}
    for statement in _parse(module).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                alone = type(statement)(**vars(statement) | {"names": [alias]})
                by_name.setdefault(alias.asname or alias.name, []).append(alone)
            continue
        if isinstance(statement, _DEFINITIONS):
            names = [statement.name]
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            named = (x for x in ast.walk(statement) if isinstance(x, ast.Name))
            names = [x.id for x in named if isinstance(x.ctx, ast.Store)]
        else:
            names = []
        for name in names or [""]:
            by_name.setdefault(name, []).append(statement)
    return by_name


def _parse(module: str) -> ast.Module:
    tree = ast.parse(Path(importlib.util.find_spec(module).origin).read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node):
            del node.body[0]
    return tree


@cache
def _text(statement: ast.stmt) -> str:
    return ast.dump(statement)


def _uses(statement: ast.stmt, module: str) -> Iterator[Name]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield module, node.id
        elif isinstance(node, ast.ImportFrom) and node.module.startswith(_FOLLOWED):
            for alias in node.names:
                if alias.name in _statements(node.module):
                    yield node.module, alias.name
                else:  # a module, which counts whole
                    inner = f"{node.module}.{alias.name}"
                    yield from ((inner, name) for name in _statements(inner))
