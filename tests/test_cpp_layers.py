"""The folders under cpp/ are layers that point one way, as their includes show."""

import re
from pathlib import Path

import pytest

CPP = Path(__file__).parents[1] / "cpp"
SOURCE_SUFFIXES = {".hpp", ".cpp", ".inl", ".cu", ".cuh", ".h", ".c", ".cc"}
MOST_MODULES = 18
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)[">]', re.MULTILINE)
PYTHON_HEADER = re.compile(r"pybind11/|numpy/|Python\.h")

BASE = {"simd", "common"}
RANKING = BASE | {"search/distance", "search/catalog", "search/ranking"}
CODES = RANKING | {"search/codes"}
SEGMENTS = CODES | {"search/screens", "search/approximate", "search/segments"}
SEARCH = SEGMENTS | {"search/query"}
CORE = SEARCH | {"nnk", "images", "learn", "store"}

# Each folder, lowest first, with the other folders that its files may include.
MAY_INCLUDE = {
    "simd/primitives": set(),
    "simd/generic": {"simd/primitives"},
    "simd": {"simd/primitives", "simd/generic"},
    "common": {"simd"},
    "search/distance": BASE,
    "search/catalog": {"common"},
    "search/ranking": BASE | {"search/distance", "search/catalog"},
    "search/codes": RANKING,
    "search/screens": CODES,
    "search/approximate": CODES,
    "search/segments": CODES | {"search/screens", "search/approximate"},
    "search/query": SEGMENTS,
    "nnk": SEGMENTS,
    "images": SEARCH | {"nnk"},
    "learn": BASE,
    "store": {"common", "search/catalog"},
    "bindings": CORE,
    "cuda": CORE | {"bindings"},
}
MAY_KNOW_PYTHON = {"bindings", "cuda"}


def sources_in(root):
    return sorted(path for path in root.rglob("*") if path.suffix in SOURCE_SUFFIXES)


def folder_of(path, root):
    return path.parent.relative_to(root).as_posix()


def included_file(name, source, root):
    """Return the project's file that an include names, or None if it names none."""
    for start in (source.parent, root):
        path = (start / name).resolve()
        if path.is_file() and path.is_relative_to(root):
            return path
    return None


def faults_in(root):
    """Return a sentence for each way in which the sources under `root` break the layers."""
    root = root.resolve()
    faults = []
    for source in sources_in(root):
        folder, shown = folder_of(source, root), source.relative_to(root).as_posix()
        if folder not in MAY_INCLUDE:
            faults.append(f"{shown} is in a folder that MAY_INCLUDE does not list.")
            continue
        for bracket, name in INCLUDE.findall(source.read_text("utf-8")):
            if target := included_file(name, source, root):
                if folder_of(target, root) not in MAY_INCLUDE[folder] | {folder}:
                    faults.append(f"{shown} may not include {name}.")
            elif PYTHON_HEADER.match(name):
                if folder not in MAY_KNOW_PYTHON:
                    faults.append(f"{shown} is core code, and may not include {name}.")
            elif bracket == '"':
                faults.append(f"{shown} includes {name}, which is no file under cpp/.")
    return faults


FOLDERS = sorted(
    {folder for source in sources_in(CPP) for folder in source.relative_to(CPP).parents[:-1]}
)


def test_every_include_points_to_a_lower_layer():
    assert sources_in(CPP)
    assert faults_in(CPP) == []


def test_a_layer_may_include_only_those_listed_before_it():
    lower = set()
    for folder, allowed in MAY_INCLUDE.items():
        assert allowed <= lower, folder
        lower.add(folder)


@pytest.mark.parametrize("folder", FOLDERS, ids=Path.as_posix)
def test_a_folder_has_few_modules(folder):
    modules = {path.stem for path in (CPP / folder).iterdir() if path.suffix in SOURCE_SUFFIXES}
    assert len(modules) <= MOST_MODULES


@pytest.mark.parametrize("folder", FOLDERS, ids=Path.as_posix)
def test_a_folder_opens_with_its_design(folder):
    assert (CPP / folder / "README.md").read_text("utf-8").strip()


def test_nothing_uses_the_private_parts_of_pybind11():
    private = re.compile(r"\b(py|pybind11)::detail\b|pybind11/detail/")
    assert [path for path in sources_in(CPP) if private.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    ("source", "text", "fault"),
    [
        ("search/query/new.cpp", '#include "common/rows.hpp"\n#include <vector>', None),
        ("store/new.cpp", '#include "common/rows.hpp"', None),
        ("bindings/new.cpp", "#include <pybind11/numpy.h>", None),
        ("common/new.cpp", '#include "search/query/index.hpp"', "may not include"),
        ("common/new.cpp", "#  include <search/query/index.hpp>", "may not include"),
        ("search/screens/new.hpp", '#include "../query/index.hpp"', "may not include"),
        ("store/new.cpp", '#include "search/query/index.hpp"', "may not include"),
        ("search/catalog/new.cpp", "#include <pybind11/numpy.h>", "is core code"),
        ("nnk/new.cpp", '#include "search/index.hpp"', "is no file"),
        ("search/graph/new.cpp", "", "does not list"),
        ("search/new.hpp", "", "does not list"),
        ("new.cpp", "", "does not list"),
    ],
)
def test_the_check_finds_each_kind_of_fault(tmp_path, source, text, fault):
    files = {"common/rows.hpp": "", "search/query/index.hpp": "", source: text}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    faults = faults_in(tmp_path)
    assert len(faults) == (fault is not None)
    assert all(fault in sentence for sentence in faults)
