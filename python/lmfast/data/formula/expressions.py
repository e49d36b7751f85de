"""A formula's columns and Python code. Names are lifted out before the code is parsed, so that how
a column is spelled can never change what the code means."""

import ast
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lmfast.core.errors import FormulaError

MOST_DEPTH = 200
QUOTED = r"""`[^`]*`|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_PIECE = re.compile(rf"{QUOTED}|(?<![\w.])\w+")
# These bind names of their own, or evaluate only some of their parts.
_WHOLE = ast.Lambda | ast.IfExp | ast.BoolOp | ast.JoinedStr | ast.NamedExpr
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_SIGNS: dict[type, str] = {ast.BitAnd: "&", ast.BitOr: "|", ast.Add: "+", ast.Sub: "-"}
_SIGNS |= {ast.Mult: "*", ast.Pow: "**"}


class Name(NamedTuple):
    id: str
    role: str = "value"  # or: column (quoted), title (of a column), function, contrast, .attribute


class Step(NamedTuple):
    """One operation, which ``compute`` does on the values of its ``parts``."""

    node: ast.expr
    parts: "tuple[Step | Name, ...]"
    compute: Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Expression:
    text: str
    is_code: bool = False
    tree: Step | Name | None = dataclasses.field(default=None, compare=False)
    names: tuple[Name, ...] = dataclasses.field(default=(), compare=False)
    words: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)  # called or got

    @property
    def spelled(self) -> str:
        return self.text if self.is_code or self.text.isidentifier() else f"`{self.text}`"


def column(name: str) -> Expression:
    return Expression(name, names=(Name(name, "column"),))


def callee(node: ast.AST) -> str | None:
    """The last word before a call's bracket."""
    function = getattr(node, "func", None)
    return getattr(function, "id", getattr(function, "attr", None))


def word_of(node: ast.AST) -> str | None:
    """What a call calls, or an operator's sign."""
    return callee(node) or _SIGNS.get(type(getattr(node, "op", None)))


def _is_listing(node: ast.AST) -> bool:
    return isinstance(node, ast.List) and all(isinstance(one, ast.Constant) for one in node.elts)


def _role(node: ast.AST, parent: ast.AST | None) -> str:
    if isinstance(parent, ast.Attribute):
        return f".{parent.attr}"
    if not isinstance(parent, ast.Call):
        return "value"
    if node is parent.func:
        return "function"
    by_keyword = [word.value for word in parent.keywords if word.arg == "contrasts"]
    is_contrast = callee(parent) == "C" and node in [*parent.args[1:2], *by_keyword]
    return "contrast" if is_contrast else "value"


def _hollowed(node: Any, owner: ast.expr, parts: list[Step | Name]) -> Any:
    """A copy of one operation, with the names 1, 2, ... in place of the ``parts`` that it adds."""
    if isinstance(node, list):
        return [_hollowed(item, owner, parts) for item in node]
    if not isinstance(node, ast.AST):
        return node
    if node is owner or isinstance(node, ast.Starred) or not isinstance(node, ast.expr):
        fields = ast.iter_fields(node)
        return type(node)(**{name: _hollowed(value, owner, parts) for name, value in fields})
    parts.append(_step(node, owner))
    return ast.Name(str(len(parts)), ast.Load())


def _step(node: ast.expr, parent: ast.AST | None = None) -> Step | Name:
    if isinstance(node, ast.Name):
        quoted = node.id[0] == "`"
        return Name(node.id[1:-1], "column") if quoted else Name(node.id, _role(node, parent))
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return Name(name, "column")
        case ast.Call(ast.Name("Q"), [ast.Name(name)], []) if name[0] != "`":
            return Name(name, "title")
    if isinstance(node, _WHOLE | _COMPREHENSIONS) or _is_listing(node):
        inside = [
            (child, owner) for owner in ast.walk(node) for child in ast.iter_child_nodes(owner)
        ]
        bound = {getattr(one, "arg", None) for one, _ in inside if isinstance(one, ast.arg)}
        names = [(one, owner) for one, owner in inside if isinstance(one, ast.Name)]
        bound |= {one.id for one, _ in names if isinstance(one.ctx, ast.Store)}
        free = {one.id: _step(one, owner) for one, owner in names if one.id not in bound}
        body, arguments, parts = node, list(free), list(free.values())
    else:
        body = _hollowed(node, node, parts := [])
        arguments = [str(i + 1) for i in range(len(parts))]
    signature = ast.arguments([], [ast.arg(name) for name in arguments], None, [], [], None, [])
    function = ast.fix_missing_locations(ast.Expression(ast.Lambda(signature, body)))
    return Step(node, tuple(parts), eval(compile(function, "<formula>", "eval"), {}))


def walk(step: Step | Name) -> Iterator[Step | Name]:
    yield step
    if isinstance(step, Step):
        for part in step.parts:
            yield from walk(part)


def _check_depth(root: ast.AST) -> None:
    level = [root]
    for _ in range(MOST_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise RecursionError


@functools.lru_cache(maxsize=1024)
def code(source: str) -> Expression:
    """Its text is in Python's standard spelling."""
    lifted: dict[str, str] = {}
    stem = "_" * (1 + max(map(len, re.findall("_+", source)), default=0))

    def lift(match: re.Match[str]) -> str:
        # Python would respell a name such as µg.
        if match[0][0] in "'\"" or (match[0].isascii() and match[0][0] != "`"):
            return match[0]
        lifted[placeholder := f"n{stem}{len(lifted)}"] = match[0]
        return f" {placeholder} "

    try:
        root = ast.parse(f"({_PIECE.sub(lift, source)})", mode="eval").body
        _check_depth(root)
        words = set[str | None]()
        for node in ast.walk(root):
            if isinstance(node, ast.Name):
                node.id = lifted.get(node.id, node.id)
            words |= {word_of(node), getattr(node, "attr", None)}
        text, tree = ast.unparse(root), _step(root)
    except (RecursionError, MemoryError):
        raise FormulaError(
            f"The formula's {source[:60]!r} is over {MOST_DEPTH} operations deep. Make it a column."
        ) from None
    except (SyntaxError, ValueError) as error:
        raise FormulaError(
            f"The formula's {source[:200]!r} has a syntax error: {getattr(error, 'msg', error)}. "
            "Put odd names, and Python's keywords, in backticks."
        ) from None
    names = dict.fromkeys(one for one in walk(tree) if isinstance(one, Name))
    return Expression(text, True, tree, tuple(names), frozenset(filter(None, words)))
