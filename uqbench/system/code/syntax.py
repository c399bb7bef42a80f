"""Source code without its comments, layout, docstrings, annotations and messages."""

import ast
from typing import Any

from uqbench.system.fingerprint import digest

# Calls that can only speak or refuse.
_SPEAKERS = {"print", "say", "warn", "warn_at_edge", "require_memory", "require_validation"}
_READERS = {"format", "item", "join", "len", "max", "mean", "min", "repr", "round", "str", "sum"}
_ONLY_FOR_TYPES = ("TYPE_CHECKING", "typing.TYPE_CHECKING")
_LOGGERS = {"log", "logger", "logging"}
_LOG_LEVELS = {"debug", "info", "warning", "error"}


def essence(source: str | bytes) -> ast.Module:
    """A syntax tree of what the code does. It is for hashing, and need not compile."""
    tree = ast.parse(source)
    written = names_read(tree)
    _Strip().visit(tree)
    unneeded = written - names_read(tree)
    # An import that served only what was stripped goes too. One that was never used is passed on.
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [n for n in node.names if (n.asname or n.name) not in unneeded]
    tree.body = [node for node in tree.body if getattr(node, "names", True)]
    return tree


def digest_tree(tree: ast.AST) -> str:
    return digest(_plain(tree))[:16]


def names_read(tree: ast.AST) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if not isinstance(name.ctx, ast.Store)}


class _Strip(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.Expr]:
        if isinstance(node.value, ast.Constant):
            return []
        if not _is_message(node.value):
            return node
        # What it calls on the way may act, as in print(network.load_state_dict(state)).
        inner = (each for each in ast.walk(node.value) if each is not node.value)
        return [ast.Expr(each) for each in inner if isinstance(each, ast.Call) and _acts(each)]

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return ast.Raise(node.exc.func if isinstance(node.exc, ast.Call) else node.exc, None)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.Assert(node.test, None)

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.orelse if ast.unparse(node.test) in _ONLY_FOR_TYPES else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg, None)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.annotation = ast.Constant(None)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        self.generic_visit(node)
        shared = (each for each in ast.walk(node) if isinstance(each, ast.Global | ast.Nonlocal))
        needed = names_read(node).union(*(each.names for each in shared))
        for block in ast.walk(node):
            if isinstance(block, ast.FunctionDef | ast.If | ast.For | ast.With):
                block.body = [line for line in block.body if not _is_spare_text(line, needed)]
        return node


def _is_message(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id=owner), attr=name)) if owner in _LOGGERS:
            return name in _LOG_LEVELS
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in _SPEAKERS
    return False


def _acts(call: ast.Call) -> bool:
    return ast.unparse(call.func).rpartition(".")[2] not in _READERS


def _is_spare_text(line: ast.stmt, needed: set[str]) -> bool:
    """Whether it puts text in a local variable that only a message read."""
    match line:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.JoinedStr() | ast.Constant(str())):
            return name not in needed
    return False


def _plain(node: Any) -> Any:
    """Without empty fields, in which versions of Python differ."""
    if isinstance(node, ast.AST):
        filled = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
        return [type(node).__name__, *([name, _plain(value)] for name, value in filled)]
    return [_plain(item) for item in node] if isinstance(node, list) else repr(node)
