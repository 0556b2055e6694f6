"""Keeps a report small enough to send, whatever its cells show. The executed notebook keeps everything."""

import base64
import io
import itertools
from collections.abc import Iterable, Sequence
from html import escape

from nbformat import NotebookNode, from_dict
from PIL import Image

from ..core import words
from . import sections

_PRINTED = 20_000  # characters of one text, at most
_WRAPPING = 300  # bytes of markup around one output
_SCALES = (1, 0.75, 0.5, 0.25)
_PICTURES = ("image/png", "image/jpeg")


def trim(cells: Sequence[NotebookNode], allowance: int) -> None:
    """Cuts the cells' outputs down to about that many bytes, in place. Findings are always kept."""
    code = [cell for cell in cells if cell.cell_type == "code"]
    for cell in code:
        cell.source = clipped(cell.source)
        cell.outputs = [_clip(output) for output in _with_streams_joined(cell.outputs)]
    _coarsen([output for cell in code for output in cell.outputs], allowance)
    share = _fair_share([_weight(cell.outputs) for cell in code], allowance)
    for cell in code:
        cell.outputs = _within(cell.outputs, share)


def clipped(text: str, limit: int = _PRINTED) -> str:
    """Cuts the middle out of a long text, and says so in its place."""
    if len(text) <= limit:
        return text
    gap = _left_out(words.count(len(text) - limit, "character"))
    return f"{text[: limit // 2]}\n{gap}\n{text[-(limit // 2) :]}"


def _left_out(what: str) -> str:
    return f"[{what} left out here; the .ipynb beside this report has everything]"


def _with_streams_joined(outputs: Sequence[NotebookNode]) -> Iterable[NotebookNode]:
    for is_stream, group in itertools.groupby(outputs, lambda output: output.output_type == "stream"):
        run = list(group)
        yield from [_printed("".join(output.text for output in run))] if is_stream else run


def _printed(text: str) -> NotebookNode:
    return from_dict({"output_type": "stream", "name": "stdout", "text": text})


def _clip(output: NotebookNode) -> NotebookNode:
    if output.output_type == "stream":
        output.text = clipped(output.text)
    elif output.output_type == "error":
        output.evalue, output.traceback = clipped(output.evalue), [clipped("\n".join(output.traceback))]
    elif "text/plain" in output.data:
        output.data["text/plain"] = clipped(output.data["text/plain"])
    return output


def _weight(outputs: Iterable[NotebookNode]) -> int:
    """Estimates how many bytes of the page these outputs take."""
    shown = (output.get("data", {}).get("text/html") or escape(str(output)) for output in outputs)
    return sum(len(text.encode(errors="replace")) + _WRAPPING for text in shown)


def _coarsen(outputs: Sequence[NotebookNode], allowance: int) -> None:
    """Pictures get at least half of the allowance before they lose colours, and then size."""
    originals = [
        (each.data, kind, each.data[kind])
        for each in outputs
        for kind in _PICTURES
        if kind in each.get("data", ())
    ]
    text = _weight(outputs) - sum(len(picture) for _, _, picture in originals)
    for scale in _SCALES:
        if sum(len(data[kind]) for data, kind, _ in originals) <= max(allowance - text, allowance // 2):
            return
        for data, kind, picture in originals:
            data[kind] = _coarsened(picture, kind.removeprefix("image/"), scale)


def _coarsened(picture: str, format: str, scale: float) -> str:
    image, buffer = Image.open(io.BytesIO(base64.b64decode(picture))).convert("RGB"), io.BytesIO()
    image = image.resize((int(image.width * scale) or 1, int(image.height * scale) or 1))
    (image.quantize() if format == "png" else image).save(buffer, format)
    return base64.b64encode(buffer.getvalue()).decode()


def _fair_share(weights: Sequence[int], allowance: int) -> int:
    """Gives the most that one cell may keep. Only the heaviest lose anything."""
    for lighter, weight in enumerate(sorted(weights)):
        if weight > (share := allowance // (len(weights) - lighter)):
            return share
        allowance -= weight
    return max(weights, default=0)


def _within(outputs: Sequence[NotebookNode], share: int) -> list[NotebookNode]:
    kept, dropped = [], 0
    for output in outputs:
        weight = _weight([output])
        if weight <= share or sections.role(output) == "finding":
            kept.append(output)
            share -= weight
            continue
        dropped += 1
        if share > 0 and (text := output.get("data", {}).get("text/plain")):  # such as a table's first rows
            kept.append(_printed(clipped(text, max(share, 200))))
        share = 0
    return kept + ([_printed(_left_out(words.count(dropped, "output")))] if dropped else [])
