"""The built-in grader as one file that imports nothing of forkpoint, for verl to call.

verl pins another transformers than forkpoint does, so the two cannot share an environment. The
grader's modules are joined, and not written a second time, so that the verdicts are the same.
"""

import ast
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TypeGuard

from ...workbench import grading
from ...workbench.grading.settings import Grading

_GRADING = Path(grading.__file__).resolve().parent
_HEAD = '''\
# A reward for verl, with the rules of forkpoint's built-in grader (MIT licence).
# It needs only `pip install math-verify`. Forkpoint generated it from its own source.
import json
import logging
import signal
import subprocess
import sys
import threading

STOP_STRINGS = {stop!r}
SECONDS_FOR_ALGEBRA = {seconds!r}


def compute_score(data_source, solution_str, ground_truth, extra_info=None, **_):
    """1 if the response's final answer is the gold one, and otherwise 0."""
    info, gold = extra_info or {{}}, str(ground_truth)
    options = () if info.get("options") is None else list(info["options"])
    ends = [solution_str.index(stop) for stop in STOP_STRINGS if stop in solution_str]
    answer = read_answer(solution_str[: min(ends, default=None)], gold, options)
    if answer is None or not is_right(answer, gold, options, _ask_algebra_process):
        return 0.0
    return float(bool(options) or not leaves_work_undone(answer, gold, info.get("question") or ""))


_algebra_lock, _algebra_process = threading.Lock(), None


def _ask_algebra_process(answer, gold):
    """SymPy can run for ever, and verl's threads cannot be stopped, but a process can."""
    global _algebra_process
    if "__file__" not in globals():  # Pasted into a prompt, so there is no file to start.
        return _load_algebra()(answer, gold)
    with _algebra_lock:
        if _algebra_process is None or _algebra_process.poll() is not None:
            pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            _algebra_process = subprocess.Popen([sys.executable, __file__], **pipes)
            if not _algebra_process.stdout.readline():
                _algebra_process.wait()
                raise RuntimeError("The reward cannot compare formulas. Install math-verify.")
        print(json.dumps([answer, gold]), file=_algebra_process.stdin, flush=True)
        if not (reply := _algebra_process.stdout.readline()):
            _algebra_process.wait()
        return reply == "True\\n"


def _serve_algebra():
    replies, sys.stdout = sys.stdout, sys.stderr
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    equivalent = _load_algebra()
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_ALGEBRA)  # It ends the process.
        try:
            is_equal = bool(equivalent(*json.loads(line)))
        except Exception:
            is_equal = False
        print(is_equal, file=replies, flush=True)


# The grader's rules follow.
'''
_TAIL = '\n\nif __name__ == "__main__":\n    _serve_algebra()\n'


def reward_source(stop: Sequence[str]) -> str:
    """A file whose `compute_score` grades a response up to the first of the stop strings."""
    source = _HEAD.format(stop=list(stop), seconds=Grading().timeout) + _rules() + _TAIL
    # So that a card can hold it in a fenced block. All its strings with backticks take escapes.
    return source.replace("```", r"``\x60")


@cache
def _rules() -> str:
    modules: dict[Path, ast.Module] = {}
    for name in ("judge", "undone"):
        _collect(_GRADING / f"{name}.py", modules)
    plain = list(modules)
    _collect(_GRADING / "symbolic.py", modules)
    bodies = _flattened(modules)
    # Only the process that does the algebra imports SymPy.
    loader = ast.parse("def _load_algebra():\n    return equivalent").body[0]
    assert isinstance(loader, ast.FunctionDef)
    loader.body[:0] = [node for path in modules if path not in plain for node in bodies[path]]
    return ast.unparse(ast.Module([*(n for path in plain for n in bodies[path]), loader], []))


def _collect(path: Path, modules: dict[Path, ast.Module]) -> None:
    """Adds a module, after those that it imports."""
    if path not in modules:
        module = ast.parse(path.read_bytes())
        for node in filter(_is_relative_import, module.body):
            _collect(_imported_path(node, path), modules)
        modules[path] = module


def _flattened(modules: dict[Path, ast.Module]) -> dict[Path, list[ast.stmt]]:
    """Each module's statements, for one namespace. A name that two define gets its module's."""
    defined = {path: _defined_names(module) for path, module in modules.items()}
    uses = Counter(name for names in defined.values() for name in names)

    def flat_name(name: str, path: Path) -> str:
        return f"{name}_in_{path.stem}" if uses[name] > 1 else name

    bodies = {}
    for path, module in modules.items():
        renamed = {name: flat_name(name, path) for name in defined[path]}
        for node in filter(_is_relative_import, module.body):
            source = _imported_path(node, path)
            renamed |= {a.asname or a.name: flat_name(a.name, source) for a in node.names}
        for part in ast.walk(module):
            if isinstance(part, ast.Name):
                part.id = renamed.get(part.id, part.id)
        for statement in module.body:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                statement.name = renamed[statement.name]
        bodies[path] = [node for node in module.body if not _is_relative_import(node)]
    return bodies


def _defined_names(module: ast.Module) -> set[str]:
    names = set()
    for node in module.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = (part for target in targets for part in ast.walk(target))
            names |= {part.id for part in parts if isinstance(part, ast.Name)}
    return names


def _is_relative_import(node: ast.stmt) -> TypeGuard[ast.ImportFrom]:
    return isinstance(node, ast.ImportFrom) and node.level > 0


def _imported_path(node: ast.ImportFrom, importer: Path) -> Path:
    return (
        importer.parents[node.level - 1].joinpath(*str(node.module).split(".")).with_suffix(".py")
    )
