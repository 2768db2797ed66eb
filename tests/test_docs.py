import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = (
    *(
        "errors",
        "displays",
        "progress",
        "user_cache",
        "messages",
        "settings",
        "io",
        "spectra",
        "phantom",
        "runs",
    ),
    *(
        "models",
        "diagnosis",
        "evaluation",
        "training",
        "teaching",
        "review",
        "analyses",
        "viewer",
        "gui",
        "cli",
    ),
)


def test_the_python_page_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    for snippet in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.S
    ):
        exec(snippet, {})
    assert capsys.readouterr().out.startswith("field0")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text("utf-8"))
    ):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            ]


def test_a_package_imports_only_from_those_above_it():
    for path in (ROOT / "napari_mshan").rglob("[!_]*.py"):
        level = LAYERS.index(path.relative_to(ROOT / "napari_mshan").parts[0].removesuffix(".py"))
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        names = [n.module for n in nodes if isinstance(n, ast.ImportFrom)] + [
            a.name for n in nodes if isinstance(n, ast.Import) for a in n.names
        ]
        for top, *rest in (name.split(".") for name in names):
            assert top != "napari_mshan" or LAYERS.index(rest[0]) <= level, path
            assert top != "torch" or level >= LAYERS.index("models"), path
            assert top != "napari" or LAYERS[level] in ("viewer", "gui"), path
            assert top != "qtpy" or LAYERS[level] == "gui", path
