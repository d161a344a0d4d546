"""The examples, the demo, and the code of the README and the guide all run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(*arguments, cwd):
    result = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("example", sorted((ROOT / "docs" / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example_passes_its_own_checks(example, tmp_path, request):
    arguments = [request.getfixturevalue("fashion_mnist")] if example.stem == "fashion_mnist" else []
    assert "assert " in example.read_text()
    run(example, *arguments, cwd=tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_python_blocks_run_top_to_bottom(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join(blocks))
    run("page.py", cwd=tmp_path)


def test_demo_learns_and_downloads_only_in_its_first_epoch(tmp_path):
    result = run("-m", "aiorecords", "demo", cwd=tmp_path)
    epochs = re.findall(r"Epoch \d: [\d,]+ records/s, ([\d.]+) MB downloaded, accuracy ([\d.]+)%", result.stdout)
    assert [float(megabytes) > 0 for megabytes, _ in epochs] == [True, False, False]
    assert float(epochs[-1][1]) > 90
    assert "100%" in result.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
