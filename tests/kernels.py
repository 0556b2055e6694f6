"""A kernel that is driven cell by cell, as JupyterLab drives one."""

import re
import time
from dataclasses import dataclass, field

from jupyter_client.manager import start_new_kernel


@dataclass
class Cell:
    """What stands under a cell."""

    number: int = 0
    status: str = ""  # the line that the kernel may change later
    statuses: list[str] = field(default_factory=list)  # all that it has shown
    seconds: float = 0
    error: list[str] = field(default_factory=list)
    outputs: list[dict] = field(default_factory=list)

    @property
    def text(self):
        return "\n".join(each.get("text/plain", "") for each in self.outputs)


class Kernel:
    def __init__(self, **options):
        self.cells, self.sends_ids, self._displays = {}, True, {}
        self._manager, self._client = start_new_kernel(startup_timeout=300, **options)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)

    def run(self, source, name=None, interrupt_at=None):
        """`interrupt_at` is a pattern for the cell's line of progress."""
        self.cells[name] = cell = Cell()
        content = {"code": source, "silent": False, "store_history": True, "stop_on_error": False}
        metadata = {"cellId": name} if name and self.sends_ids else {}
        request = self._client.session.msg("execute_request", content, metadata=metadata)
        self._client.shell_channel.send(request)
        started = time.monotonic()
        while True:
            message = self._client.get_iopub_msg(timeout=300)
            content, is_own = message["content"], message["parent_header"].get("msg_id") == request["msg_id"]
            if is_own and content.get("execution_state") == "idle":
                cell.seconds = time.monotonic() - started
                return cell
            if display := content.get("transient", {}).get("display_id"):
                self._displays.setdefault(display, cell).status = content["data"]["text/plain"]
                cell.statuses.append(cell.status)
            elif message["msg_type"] == "execute_input":
                cell.number = content["execution_count"]
            elif message["msg_type"] == "error":
                cell.error = "\n".join(content["traceback"]).splitlines()
            elif message["msg_type"] in ("display_data", "execute_result"):
                cell.outputs.append(content["data"])
            if interrupt_at and re.search(interrupt_at, cell.status):
                interrupt_at = self._manager.interrupt_kernel()
