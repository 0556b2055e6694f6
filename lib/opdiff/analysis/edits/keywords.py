"""Edits that drop a keyword argument from a call that is only text.

From one of PyTorch's own samples, the keyword is dropped in PyTorch, and the converter writes Paddle's call
again. In any other case it is dropped from each call that has it.
"""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import combinations
from textwrap import dedent

from ...backends.converter import READS, WRITES
from ...core import calls, syntax
from ...core.case import Case
from ...core.conversion import Conversion, Snippet
from ...core.errors import InputError
from ...execution import converter
from .arguments import trait_of
from .edit import Changes, Edit, Purpose
from .traits import Trait

_MOST_AT_ONCE = 5  # keywords, whose 32 subsets take the converter hardly longer than one does


def of_keywords(case: Case, purpose: Purpose) -> Iterator[Edit]:
    if case.conversion and case.is_sample:
        for name, trait in _translated_traits(case).items():
            yield Edit(trait, partial(_translated_without, case, case.conversion, name))
    elif not case.op and purpose == "report":
        yield from _in_each_call(case)


def spelt(call: str) -> dict[str, str]:
    """The source of each keyword argument's value, by its name."""
    return {name: ast.unparse(value) for name, value in _values(call).items()}


def convert_ahead(cases: Iterable[Case]) -> None:
    """Fill the converter's cache for these cases' edits in one go, since starting it is what takes time."""
    wanted: dict[str, list[Snippet]] = defaultdict(list)
    for case in cases:
        if case.conversion:
            wanted[_release(case.conversion)] += _variants(case)
    for release, snippets in wanted.items():
        converter.convert(snippets, release)


def _values(source: str) -> dict[str, ast.expr]:
    found = (node for node in ast.walk(syntax.parse(dedent(source))) if isinstance(node, ast.keyword))
    return {node.arg: node.value for node in found if node.arg}


@lru_cache(maxsize=4096)
def _traits(source: str) -> dict[str, Trait]:
    return {
        name: trait_of(name, value.value if isinstance(value, ast.Constant) else value)
        for name, value in _values(source).items()
    }


def _stripped(source: str, dropped: Collection[str]) -> str:
    tree = syntax.parse(dedent(source))
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            node.keywords = [each for each in node.keywords if each.arg not in dropped]
    return ast.unparse(tree)


def _in_each_call(case: Case) -> Iterator[Edit]:
    given = {side: spelt(call) for side, call in case.calls.items()}
    seen = []
    for side, call in case.calls.items():
        for name, trait in _traits(call).items():
            dropped = {other: _counterpart(name, given[side][name], own) for other, own in given.items()}
            if dropped not in seen:
                seen.append(dropped)
                yield Edit(trait, partial(_each_without, case, dropped), all(dropped.values()))


def _counterpart(name: str, value: str, keywords: Mapping[str, str]) -> list[str]:
    """The keyword of that name, or else the first of that value, as `dim=1` is for `axis=1`, or none."""
    if name in keywords:
        return [name]
    return [other for other in keywords if keywords[other] == value][:1]


def _each_without(case: Case, dropped: Mapping[str, list[str]]) -> Changes:
    return {"calls": {side: _stripped(call, dropped[side]) for side, call in case.calls.items()}}


def _translated_traits(case: Case) -> dict[str, Trait]:
    """A layer's keywords are on the first line of the setup, which builds it."""
    construction = case.setups.get(READS, "").partition("\n")[0]
    return _traits(case.calls[READS]) | _traits(construction)


def _translated_without(case: Case, conversion: Conversion, name: str) -> Changes:
    snippet = _snippet(case, (name,))
    (made, *_) = converter.convert([snippet, *_variants(case)], _release(conversion))
    if made.refusal:
        raise InputError(made.refusal)
    setups = {
        READS: case.setups.get(READS, "").replace(_construction(case), snippet.setup, 1),
        WRITES: case.setups.get(WRITES, "").replace(conversion.whole_setup, made.whole_setup, 1),
    }
    read = calls.mentioned(f"{setups[READS]}\n{snippet.call}")
    return {
        "calls": {**case.calls, READS: snippet.call, WRITES: made.call},
        "setups": {framework: setup for framework, setup in setups.items() if setup},
        "conversion": made,
        "inputs": {each: x for each, x in case.inputs.items() if each in read},
        "grad": tuple(each for each in case.grad if each.partition(".")[0] in read),
    }


def _variants(case: Case) -> Iterator[Snippet]:
    """All that the converter may be asked for as the keywords are dropped, in any order."""
    names = list(_translated_traits(case))
    most = len(names) if len(names) <= _MOST_AT_ONCE else 1
    for count in range(1, most + 1):
        yield from (_snippet(case, each) for each in combinations(names, count))


def _snippet(case: Case, dropped: Collection[str]) -> Snippet:
    return Snippet(_stripped(case.calls[READS], dropped), _stripped(_construction(case), dropped))


def _construction(case: Case) -> str:
    """The setup without the lines that copy a layer's weights."""
    return "\n".join(line for line in case.setups.get(READS, "").split("\n") if ".data.copy_(" not in line)


def _release(conversion: Conversion) -> str:
    return conversion.converter.split()[-1]
