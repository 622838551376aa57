"""The examples in the README, the manual and the docstrings run, and say what they print."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import pytest

import nnklearn

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if ">>>" in page.read_text("utf-8")
]
EXTRAS = {"plot": "matplotlib", "features": "torch", "distributed": "distributed"}


def run(text, name):
    example = doctest.DocTestParser().get_doctest(text.replace("```", ""), {}, name, None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    for package in re.findall(r">>> import (faiss|dask|torch|matplotlib)", text):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    run(text, page.name)


@pytest.mark.parametrize("name", ["", "audit", "bounds", "fewshot", "images", *EXTRAS])
def test_every_public_name_is_documented_and_its_example_runs(name):
    pytest.importorskip(EXTRAS.get(name, "numpy"))
    module = importlib.import_module(f"nnklearn.{name}") if name else nnklearn
    for public in module.__all__:
        run(getattr(module, public).__doc__, public)


def test_the_demo(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"), run_name="__main__")
    assert len(re.findall(r"9\d\.\d%", capsys.readouterr().out)) == 2
