"""The manual's code runs, and its links and its reference are whole."""

import inspect
import json
import re
from pathlib import Path

import pytest

import cirq_subpure as sp

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def name_of(path):
    return path.relative_to(ROOT).as_posix()


def blocks(path):
    if path.suffix == ".ipynb":
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return re.findall(r"^```python\n(.*?)^```", path.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.slow
@pytest.mark.parametrize("path", [*filter(blocks, PAGES), DOCS / "tutorial.ipynb"], ids=name_of)
def test_code_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(blocks(path), start=1):
        exec(compile(block, f"{path.name}, block {number}", "exec"), namespace)


@pytest.mark.parametrize("page", [*PAGES, DOCS / "tutorial.ipynb"], ids=name_of)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "module", [sp, sp.baselines, sp.datasets, sp.google, sp.plotting, sp.report]
)
def test_the_reference_has_every_public_name_with_a_docstring(module):
    reference = (DOCS / "reference" / "api.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\.\. auto\w+:: ([\w.]+)", reference, re.M)
    names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]

    assert [name for name in names if not getattr(module, name).__doc__] == []
    is_listed_whole = module.__name__ in listed
    assert is_listed_whole or set(names) - set(listed) == set()
    # The page must also serve those who read it without building the site.
    prose = re.sub(r"^```.*?^```", "", reference, flags=re.M | re.S)
    assert is_listed_whole or set(names) - set(re.findall(r"\w+", prose)) == set()


def test_the_citation_and_the_changelog_are_of_this_version():
    assert f"\nversion: {sp.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert f"\n## {sp.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
