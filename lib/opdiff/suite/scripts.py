"""Plan the runs of a report whose subjects may be scripts, which are imported as cases first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .. import backends
from ..core import arrays, files, progress, sizes
from ..core.errors import InputError
from . import plan
from .plan import PlannedRun


def plan_with_scripts(
    subjects: Sequence[str], profile: str, overrides: Mapping[str, str], out: Path
) -> list[PlannedRun]:
    """The runs of a report. Each script becomes a case in a folder under `out`, and brings its targets."""
    scripts = {name: Path(name) for name in subjects if name.lower().endswith(".py") and Path(name).is_file()}
    if not scripts:
        return plan.make(subjects, profile, overrides)
    from .. import importing

    # Bad input is refused before any script's code runs.
    plan.make(["template" if name in scripts else name for name in subjects], profile, overrides)
    files.require_folder(out)
    size_limit = sizes.parse_size(overrides["size_limit"]) if "size_limit" in overrides else arrays.SIZE_LIMIT
    cases: dict[str, str] = {}
    targets = {}
    for name, script in scripts.items():
        imported = importing.import_script(script, size_limit=size_limit)
        namesakes = sum(Path(each).stem == script.stem for each in cases)
        folder = f"{script.stem}-{namesakes + 1}" if namesakes else script.stem
        path = out / f"{folder}.imported" / f"{script.stem}.toml"
        for file, each in imported.save(path).items():
            progress.say("\n".join([*each.notes, f"Wrote {file}"]))
        if imported.others:
            progress.say(
                f"The report is on {path}. For another of these cases, give its file to opdiff report"
            )
        if len(imported.targets) == 1 and "targets" not in overrides:
            advice = f"set the parameter targets to two releases, or run: {imported.command(path)}"
            raise InputError(f"{script}: it has one result, and a report compares two; {advice}")
        cases[name] = str(path)
        has_own_targets = {*imported.targets} != {*backends.installable()}
        if has_own_targets and "targets" not in overrides:
            targets[str(path)] = {"targets": imported.targets}
    planned = plan.make([cases.get(name, name) for name in subjects], profile, overrides)
    return [
        replace(run, values={**run.values, **targets.get(run.values.get("case", ""), {})}) for run in planned
    ]
