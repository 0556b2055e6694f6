"""The history of each group over the releases of its framework."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from ...analysis.history import sort_releases
from ...backends.targets import parse_target
from ...core import output
from ...core.errors import within
from ...core.target import Target
from ...execution import index
from ...formats import casefile
from ..summary import Group
from . import tasks
from .search import ChainScreening

ALL = "all"
FILE = "history.json"


def parse(history: str | Sequence[str]) -> tuple[str, ...]:
    """The releases that were asked for, in order. None stand for all."""
    if history == ALL:
        return ()
    with within("history"):
        return sort_releases(history.split(",") if isinstance(history, str) else history)


def with_history(run: ChainScreening, groups: Sequence[Group], asked: Sequence[str]) -> list[Group]:
    """Runs each group that has a case file on its first route. A framework takes the releases that it has."""

    def name(group: Group) -> str:
        return f"history {group.case} {' '.join(asked)}"

    pending: dict[Target, list[Group]] = defaultdict(list)
    for group in (each for each in groups if each.case and run.journal.recall(name(each)) is None):
        target = parse_target(next(iter(group.targets)))
        pending[replace(target, release=None, python=None, typed="")].append(group)
    items, members = [], {}
    for route, own in pending.items():
        known = index.releases(route.framework)
        releases = [each for each in asked if each in known or len(run.stocks) == 1] if asked else known
        if releases:
            cases = [casefile.read(run.journal.folder / str(each.case)) for each in own]
            items.append((str(route), releases, cases))
            members[str(route)] = own
    for (route_name, *_), timelines in run.executor.map(tasks.trace, run.options, items):
        for group, timeline in zip(members[route_name], timelines or (), strict=False):
            file = str(PurePosixPath(str(group.case)).with_name(FILE))
            output.write_texts(run.journal.folder, {file: json.dumps(timeline, indent=2) + "\n"})
            run.journal.remember(name(group), timeline)
    return [replace(each, history=tuple(run.journal.recall(name(each)) or ())) for each in groups]
