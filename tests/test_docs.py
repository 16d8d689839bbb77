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
EXTRAS = {"import torch": "torch", 'device="opencl")': "pyopencl", "import dask": "distributed"}  # by a sign of its use


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def python(folder, *arguments):
    """A page has a process of its own, as it may install things or start a cluster."""
    result = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def require_hub(model):
    pytest.importorskip("tokenizers")
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.model_info(model, timeout=10)
    except Exception as error:  # each release has its own HTTP library
        pytest.skip(f"cannot reach {model}: {error}")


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
    code = "\n".join(blocks(page, "python"))
    for sign, package in EXTRAS.items():
        if sign in code:
            pytest.importorskip(package)
    if "hf_hub_download" in code:
        require_hub(re.search(r'name = "(.*)"', code)[1])
    shutil.copy(example[0], tmp_path)
    (tmp_path / "page.py").write_text(code, "utf-8")
    python(tmp_path, "page.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse(page):
    for line in re.findall(r"^graphexec (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        build_parser().parse_args(shlex.split(line, comments=True))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", re.sub(r"`.*?`", "", prose(page))):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
