"""Run a script's `unittest` classes and pytest functions as their runners would, but through the tracer."""

from __future__ import annotations

import inspect
import itertools
import sys
import tempfile
import unittest
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, Iterator

from .tracer import Approximately, ScriptTracer

_SITE = (0, True)


def prepare() -> None:
    """Take the runners' place. A build of a framework seldom has pytest, and its own marks are not needed."""
    unittest.main = lambda *args, **kwargs: None  # type: ignore[assignment]
    sys.modules["pytest"] = stand_in = ModuleType("pytest")
    stand_in.__spec__ = find_spec("unittest")
    vars(stand_in).update(
        main=lambda *args, **kwargs: 0,
        mark=_Marks(),
        fixture=lambda function=None, **options: _fixture(options, function),
        param=lambda *values, **options: values[0] if len(values) == 1 else values,
        raises=lambda kind, **options: suppress(*(kind if isinstance(kind, tuple) else [kind])),
        approx=lambda expected, rel=1e-6, abs=1e-12, **others: Approximately(expected, rel, abs),
    )


def run_tests(tracer: ScriptTracer, variables: dict) -> None:
    """Runs the tests that the script has not called itself."""
    for name, found in list(variables.items()):
        if getattr(found, "__module__", None) != "__main__":
            continue
        if inspect.isclass(found) and (issubclass(found, unittest.TestCase) or name.startswith("Test")):
            _run_class(tracer, found, variables)
        elif name.startswith("test") and _is_due(tracer, found, variables):
            _run(tracer, found, variables)


def _run_class(tracer: ScriptTracer, kind: Any, variables: dict) -> None:
    def call_if_there(owner: Any, name: str) -> None:
        if hasattr(owner, name):
            tracer.method(_SITE, owner, name)

    for position, name in enumerate(each for each in dir(kind) if each.startswith("test")):
        if not position:
            call_if_there(kind, "setUpClass")
        instance = kind(name) if issubclass(kind, unittest.TestCase) else kind()
        if _is_due(tracer, getattr(instance, name), variables):
            call_if_there(instance, "setUp")
            _run(tracer, getattr(instance, name), variables)
            call_if_there(instance, "tearDown")


def _is_due(tracer: ScriptTracer, test: Any, variables: dict) -> bool:
    """A function that takes other arguments than marks and fixtures give is a helper, whatever its name."""
    if not inspect.isroutine(test) or id(getattr(test, "__func__", test)) in tracer.entered:
        return False
    marked = {name for rows in getattr(test, "tables", ()) for row in rows for name in row}
    return all(
        name in marked or name == "tmp_path" or hasattr(variables.get(name), "fixture_rows")
        for name in _needs(test)
    )


def _run(tracer: ScriptTracer, test: Any, variables: dict) -> None:
    for rows in itertools.product(*getattr(test, "tables", ())):
        given = {name: value for row in rows for name, value in row.items()}
        for arguments in _with_fixtures(tracer, test, given, variables):
            with suppress(unittest.SkipTest, AssertionError):
                tracer.call(_SITE, test, **arguments)


def _with_fixtures(tracer: ScriptTracer, function: Any, given: dict, variables: dict) -> Iterator[dict]:
    missing = [name for name in _needs(function) if name not in given]
    if not missing:
        yield {name: x for name, x in given.items() if name in inspect.signature(function).parameters}
    elif missing[0] == "tmp_path":
        yield from _with_fixtures(
            tracer, function, {**given, "tmp_path": Path(tempfile.mkdtemp())}, variables
        )
    else:
        fixture = variables[missing[0]]
        for row in fixture.fixture_rows:
            request = {"request": SimpleNamespace(param=row)}
            for arguments in _with_fixtures(tracer, fixture, {**given, **request}, variables):
                value = tracer.call(_SITE, fixture, **arguments)
                value = next(value) if inspect.isgenerator(value) else value
                yield from _with_fixtures(tracer, function, {**given, missing[0]: value}, variables)


def _needs(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [x.name for x in parameters if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD]


def _fixture(options: dict, function: Any) -> Any:
    if function is None:
        return lambda function: _fixture(options, function)
    function.fixture_rows = options.get("params") or [None]
    return function


class _Marks:
    def parametrize(self, names: Any, rows: Any, **options: Any) -> Callable[[Any], Any]:
        names = [each.strip() for each in names.split(",")] if isinstance(names, str) else names
        table = [dict(zip(names, row if len(names) > 1 else [row])) for row in rows]

        def mark(test: Any) -> Any:
            test.tables = [table, *getattr(test, "tables", ())]
            return test

        return mark

    def __getattr__(self, name: str) -> Any:
        """Any other mark, with or without arguments, changes nothing."""
        return lambda *args, **kwargs: args[0] if args and inspect.isfunction(args[0]) else lambda test: test
