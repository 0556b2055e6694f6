"""Which groups an earlier sweep lacks, and which of its groups have gone."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..analysis.facts import StoredText
from ..core import files
from ..core.errors import InputError, within
from . import released_causes
from .causes import GroupCause
from .divergences import Tally
from .summary import EarlierGroup, Group

FILE = "sweep.json"


class Earlier:
    """The groups of an earlier sweep, read from their JSON."""

    def __init__(self, entries: Iterable[Mapping[str, Any]]) -> None:
        self._groups = [_decode(entry) for entry in entries]
        self._by_symptom: dict[tuple[str, ...], list[EarlierGroup]] = defaultdict(list)
        for each in self._groups:
            self._by_symptom[_symptom(each)].append(each)

    def lacks(self, group: Group) -> bool:
        return not self._like(group)

    def vanished(
        self, groups: Sequence[Group], tally: Mapping[tuple[str, str], Counter[Tally]]
    ) -> tuple[EarlierGroup, ...]:
        """Gives its groups that these lack, among those whose operator or steps were compared this time."""
        compared = {op for (op, _), cell in tally.items() if cell["agree"] + cell["diverge"]}
        seen_again = {each for group in groups for each in self._like(group)}
        tried = (each for each in self._groups if all(step in compared for step in each.op.split("+")))
        return tuple(each for each in tried if each not in seen_again)

    def _like(self, group: Group) -> list[EarlierGroup]:
        candidates = self._by_symptom.get(_symptom(group), ())
        return [each for each in candidates if _is_one_bug(each.why, group.why)]


def read(path: Path) -> Earlier:
    """Reads an earlier sweep from its folder, or from its JSON file."""
    with within(file := path / FILE if path.is_dir() else path):
        text = files.read_text(file)
        try:
            return Earlier(json.loads(text)["groups"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError("is cut off, or is not the result of 'opdiff sweep'") from None


def _decode(entry: Mapping[str, Any]) -> EarlierGroup:
    fields = entry.get("cause_fields")
    why = GroupCause.from_json(fields) if fields else StoredText(entry["cause"])
    return EarlierGroup(entry["op"], entry["verdict"], entry["kind"], entry["tensor"], why)


def _symptom(group: Group | EarlierGroup) -> tuple[str, ...]:
    return group.op, group.verdict, group.tensor


def _is_one_bug(earlier: GroupCause | StoredText, later: GroupCause) -> bool:
    """Another seed may reach a bug with more traits or fewer, so either cause may contain the other."""
    if isinstance(earlier, GroupCause):
        return earlier.overlaps(later)
    if earlier == StoredText(later.words()):
        return True
    migrated = released_causes.migrated(earlier)
    return bool(migrated and migrated.overlaps(later))
