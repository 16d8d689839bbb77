"""An inspection as one self-contained HTML page, with no scripts."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from graphexec.diagnostics.inspection import Inspection, PlanInfo
from graphexec.ir.drawing import draw
from graphexec.ir.source import TensorInfo
from graphexec.support.text import bytes_text, printable, shape_text

_STYLE = """
body { font: 14px system-ui, sans-serif; background: white; margin: 2em auto; max-width: 1500px; padding: 0 2em }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc }
table { border-collapse: collapse }
th, td { text-align: left; vertical-align: top; padding: 3px 16px 3px 8px; border-bottom: 1px solid #eee }
th { position: sticky; top: 0; background: #f6f6f6 }
td { max-width: 32em; overflow-wrap: break-word } td:nth-child(-n+4) { white-space: nowrap; max-width: none }
.columns { display: flex; gap: 2em } .columns > * { flex: 1; min-width: 0 }
.scrolls { overflow: auto; max-height: 640px; border: 1px solid #ddd }
.arena { width: 100%; height: 320px; background: #f6f6f6 }
.arena rect { fill: #7aa9de; stroke: white; stroke-width: .5; vector-effect: non-scaling-stroke }
.arena rect:hover { fill: #173f6b }
"""


def page(inspection: Inspection, title: str = "Model") -> str:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"<title>{_text(title)}</title><style>{_STYLE}</style><h1>{_text(title)}</h1>",
        f"<p>{inspection.parameters:,} parameters in {bytes_text(inspection.parameter_bytes)};",
        f" {sum(inspection.operations.values()):,} operations.</p>",
        _columns(
            Inputs=_tensors(inspection.inputs),
            Outputs=_tensors(inspection.outputs),
            Operations=_table(["operation", "count"], inspection.operations.items()),
        ),
    ]
    for number, plan in enumerate(inspection.plans, 1):
        parts += _plan(plan, f" of segment {number}" if len(inspection.plans) > 1 else "")
    return "\n".join(parts)


def _plan(plan: PlanInfo, suffix: str) -> Iterator[str]:
    before, after = (draw(graph, at_samples=True) for graph in plan.graphs)
    yield f"<h2>Graph{suffix}</h2><p>Hover over a box for its constants and the model's nodes that it stands for.</p>"
    yield _columns(**{"Before fusion": before, "After fusion": after})
    yield f"<h2>Arena{suffix}</h2><p>{bytes_text(plan.arena_bytes)}, of which at most {bytes_text(plan.live_bytes)} is"
    yield f" live at once. Steps run from left to right, and addresses rise.</p>{_arena(plan)}"
    yield f"<h2>Steps{suffix}</h2>"
    rows = (
        (
            index,
            step.kernel,
            step.ops,
            shape_text(step.shape),
            step.notes,
            ", ".join(n.name for n in step.nodes),
        )
        for index, step in enumerate(plan.steps)
    )
    yield f'<div class="scrolls">{_table(["step", "kernel", "ops", "shape", "notes", "nodes"], rows)}</div>'


def _arena(plan: PlanInfo) -> str:
    scale = 1000 / max(plan.arena_bytes, 1)  # browsers lose precision on coordinates in the billions
    boxes = "".join(
        f'<rect x="{slot.first_step}" width="{slot.last_step + 1 - slot.first_step}"'
        f' y="{1000 - (slot.offset + slot.nbytes) * scale:.2f}" height="{slot.nbytes * scale:.2f}">'
        f"<title>{bytes_text(slot.nbytes)} for steps {slot.first_step} to {slot.last_step},"
        f" from {_text(plan.steps[slot.first_step].ops)}</title></rect>"
        for slot in plan.slots
        if slot.nbytes
    )
    return f'<svg class="arena" viewBox="0 0 {max(len(plan.steps), 1)} 1000" preserveAspectRatio="none">{boxes}</svg>'


def _columns(**contents: str) -> str:
    cells = (f'<div><h3>{title}</h3><div class="scrolls">{markup}</div></div>' for title, markup in contents.items())
    return f'<div class="columns">{"".join(cells)}</div>'


def _tensors(tensors: Iterable[TensorInfo]) -> str:
    return _table(["name", "dtype", "shape"], ((info.name, info.dtype, shape_text(info.shape)) for info in tensors))


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join("<tr>" + "".join(f"<td>{_text(cell)}" for cell in row) for row in rows)
    return f"<table><tr>{''.join(f'<th>{title}' for title in titles)}{body}</table>"


def _text(content: object) -> str:
    return escape(printable(str(content)))
