"""What a function's source says about it, without running it."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef


def functions_in(module: ast.Module) -> dict[str, Function]:
    return {each.name: each for each in module.body if isinstance(each, Function)}


def parsed(file: Path) -> ast.Module:
    """A file that is no Python counts as empty, because the function's own process says best what is wrong."""
    with suppress(SyntaxError, ValueError, RecursionError):
        return ast.parse(file.read_bytes())
    return ast.Module([], [])


def argument_names(file: Path, name: str) -> list[str] | None:
    """None where the function takes any name, or where that cannot be told."""
    with suppress(OSError):
        function = functions_in(parsed(file)).get(name)
        if function and not (function.decorator_list or function.args.kwarg):
            return [each.arg for each in [*function.args.args, *function.args.kwonlyargs]]
    return None


def code_of(file: Path, name: str) -> list[str]:
    """The function, and whatever it uses of its file and of the modules beside it. Comments and layout are left out."""
    statements, wanted, used = parsed(file).body, [name], set()
    for each in wanted:
        for position, statement in enumerate(statements):
            if position not in used and each in _names_bound_by(statement):
                used.add(position)
                wanted += {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)} - set(
                    wanted
                )
    own = [statements[position] for position in sorted(used)]
    imported = {
        module for statement in own for top in _imported_by(statement, file) for module in with_imports(top)
    }
    # An import's own text is left out, because another function may need one more name from the same module.
    code = [each for each in own if not isinstance(each, ast.Import | ast.ImportFrom)]
    return list(map(ast.unparse, [*code, *map(parsed, sorted(imported - {file}))]))


def with_imports(file: Path) -> list[Path]:
    """The file, and the modules and packages beside it that it imports, directly or through one another."""
    found = [file]
    for each in found:
        with suppress(OSError):
            found += [
                module for module in dict.fromkeys(_imported_by(parsed(each), file)) if module not in found
            ]
    return found


def bound_names(node: ast.AST) -> set[str]:
    """The names that the code may give a value to, in any way."""
    found = set()
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
            found.add(each.id)
        elif isinstance(each, ast.alias | Function | ast.ClassDef):
            found.add(getattr(each, "asname", None) or each.name.partition(".")[0])
    return found


def _names_bound_by(statement: ast.stmt) -> set[str]:
    return {statement.name} if isinstance(statement, Function | ast.ClassDef) else bound_names(statement)


def _imported_by(code: ast.AST, file: Path) -> Iterator[Path]:
    for node in ast.walk(code):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names = [node.module]
        for top in (file.with_name(name.partition(".")[0]) for name in names):
            yield from (
                each for each in [top.with_suffix(".py"), *sorted(top.rglob("*.py"))] if each.is_file()
            )
