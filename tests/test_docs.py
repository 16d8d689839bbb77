"""The manual's examples run. A page's Python blocks share one namespace, in a folder that holds stripes.onnx."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from graphexec.cli.parser import build_parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def python(folder, *arguments):
    """A page has a process of its own, as it may install things or start a cluster."""
    result = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        folder = tmp_path_factory.mktemp("example")
        yield folder / "stripes.onnx", python(folder, ROOT / "examples/stripes.py")


def test_the_example_model_is_right(example):
    assert len(re.findall(r"noisy (\w+) stripes: \1,", example[1])) == 4


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, example, tmp_path):
    if "import torch" in page.read_text():
        pytest.importorskip("torch")
    shutil.copy(example[0], tmp_path)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    python(tmp_path, "page.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for line in re.findall(r"^graphexec (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        build_parser().parse_args(shlex.split(line, comments=True))
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\(([\w./-]+)[#)]", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
