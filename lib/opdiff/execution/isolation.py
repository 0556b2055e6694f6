"""Which calls may share a process. A user's call can change anything in it: flags, patches, the folder."""

import ast
import re
from functools import lru_cache
from textwrap import dedent

from ..core import calls, syntax
from ..core.case import Case
from ..core.target import Target

_CHANGES_STATE = re.compile(
    r"_*(set_(?!value|state_dict|dict)|enable|disable|use_|seterr|chdir|putenv|environ|[sd]e[tl]attr|exec$|enter__)"
)


def key(case: Case, target: Target) -> object:
    """Calls with equal keys may follow each other. A catalogued operator changes nothing, and has None.

    Runs of one call, as in shrinking, share a process unless its text shows that it changes state.
    """
    case, framework = (case.part_of or case).for_run(target), target.framework
    if case.op or case.is_sample:
        return None
    texts = case.setups.get(framework, ""), case.calls[framework]
    return object() if _changes_state(*texts, tuple(case.inputs)) else texts


@lru_cache(maxsize=1024)
def _changes_state(setup: str, call: str, inputs: tuple[str, ...]) -> bool:
    own = {*inputs, *calls.assigned(setup), *calls.assigned(call)}
    for node in (node for text in (setup, call) for node in ast.walk(syntax.parse(dedent(text)))):
        match node:
            case ast.Global():
                return True
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                if re.split(r"\W", ast.unparse(node))[0] not in {*own, "self"}:
                    return True
            case ast.Name(name) | ast.Attribute(attr=name) if _CHANGES_STATE.match(name):
                return True
    return False
