"""Print a race's JSON as a Markdown table, and draw its speed-ups: python -m tools.race_report RESULTS [--svg CHART]"""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "openvino_bf16": "OpenVINO bf16", "torch": "PyTorch"}
COLUMNS = {  # the field of a timing, and its unit
    "time": ("median_seconds", 1e-3, "ms"),
    "cold": ("cold_seconds", 1, "s"),
    "memory": ("peak_bytes", 2**20, "MiB"),
}
ROW_HEIGHT, LABEL_WIDTH, BAR_WIDTH = 24, 190, 440


def digits(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:#.3g}"


def table(report: dict[str, Any], measure: str) -> Iterator[str]:
    rows, (field, scale, unit) = report["workloads"], COLUMNS[measure]
    engines = list(dict.fromkeys(engine for row in rows.values() for engine in row["timings"]))
    titles = [f"{TITLES.get(engine, engine)}, {unit}" for engine in engines]
    titles += ["speed-up", "error"] if measure == "time" else []
    yield f"| workload | {' | '.join(titles)} |"
    yield "|---" + "|--:" * len(titles) + "|"
    for name, row in rows.items():
        timings = row["timings"]
        cells = [digits(timings[engine][field] / scale) if engine in timings else "" for engine in engines]
        if measure == "time":
            cells.append(f"**{row['speedup']:.2f}**" if row["speedup"] else "failed")
            cells.append(f"{timings['graphexec']['difference']:.0e}" if "graphexec" in timings else "")
        yield f"| {name} | {' | '.join(cells)} |"


def chart(speedups: dict[str, float]) -> Iterator[str]:
    """Bars from zero, with a line where the fastest peer stands. It has its own background, so it suits any theme."""
    bars = {**speedups, "geometric mean": geometric_mean(speedups.values())}
    scale, top = BAR_WIDTH / max(1, *bars.values()), 2 * ROW_HEIGHT
    width, bottom = LABEL_WIDTH + BAR_WIDTH + 60, top + ROW_HEIGHT * len(bars)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 30}"'
    yield ' font-family="sans-serif" font-size="13">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield '<text x="12" y="26" font-size="15" font-weight="bold">Speed-up of graphexec over the fastest peer</text>'
    for row, (name, speedup) in enumerate(bars.items()):
        y, length = top + row * ROW_HEIGHT, speedup * scale
        colour = "#173f6b" if name not in speedups else "#4a8ad4" if speedup >= 1 else "#d9822b"
        yield f'<text x="{LABEL_WIDTH - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length:.1f}" height="{ROW_HEIGHT - 6}" fill="{colour}"/>'
        yield f'<text x="{LABEL_WIDTH + max(length, scale) + 6:.1f}" y="{y + 14}">{speedup:.2f}</text>'
    peer = LABEL_WIDTH + scale
    yield f'<path d="M{peer:.1f} {top - 4}V{bottom}" stroke="#222" stroke-dasharray="3"/>'
    yield f'<text x="{peer:.1f}" y="{bottom + 16}" text-anchor="middle">fastest peer</text></svg>'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="from tools.race --json; later files add or replace rows")
    parser.add_argument("--measure", choices=COLUMNS, default="time")
    parser.add_argument("--svg", type=Path)
    arguments = parser.parse_args()
    reports = [json.loads(path.read_text()) for path in arguments.results]
    report = reports[0] | {"workloads": {name: row for each in reports for name, row in each["workloads"].items()}}
    print(*table(report, arguments.measure), sep="\n")
    speedups = {name: row["speedup"] for name, row in report["workloads"].items() if row["speedup"]}
    peers = ", ".join(f"{TITLES[peer]} {version}" for peer, version in report["versions"].items())
    machine, settings = report["machine"], report["settings"]
    device = {"opencl": "opencl:0"}.get(settings["device"], settings["device"])
    ours = f"graphexec in {settings['precision']} on {machine['opencl'].get(device, machine['isa'])}"
    print(f"\n{machine['cpu']}, {settings['threads']} threads; {ours}; {peers}.")
    if speedups:
        mean, middle = geometric_mean(speedups.values()), median(speedups.values())
        print(f"The geometric mean of the speed-ups is {mean:.2f}, and their median {middle:.2f}.")
        if arguments.svg:
            arguments.svg.write_text("\n".join(chart(speedups)) + "\n")


if __name__ == "__main__":
    main()
