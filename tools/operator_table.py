"""Write the table of docs/operators.md from the registry: python -m tools.operator_table"""

from collections import defaultdict
from pathlib import Path

from graphexec.onnx.operators import OPERATORS
from graphexec.onnx.registry import Operator

PAGE = Path(__file__).parent.parent / "docs" / "operators.md"
HEADING = "| domain | how it runs | operators |\n|---|---|---|\n"


def _how(operator: Operator) -> str:
    return "between segments" if operator.on_host else "in the plan"


def page() -> str:
    """The page as it is, down to the table."""
    groups = defaultdict(list)
    for name, operator in sorted(OPERATORS.items()):
        domain, _, op_type = name.rpartition(".")
        groups[domain or "ai.onnx", _how(operator)].append(op_type)
    rows = [f"| {domain} | {how} | {', '.join(names)} |\n" for (domain, how), names in sorted(groups.items())]
    return PAGE.read_text("utf-8").partition(HEADING)[0] + HEADING + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
