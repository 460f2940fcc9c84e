"""The package root exports the documented API, and loads libraries only when they are used."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import pytest

import loadlens

REPOSITORY = Path(__file__).parents[1]
API_PAGE = REPOSITORY / "docs/python-api.md"
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def find_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def find_documented_imports(page):
    """Yield (module, name) for the imports in examples and the dotted paths in code spans."""
    for example in find_examples(page):
        for node in ast.walk(ast.parse(example)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("loadlens"):
                yield from ((node.module, alias.name) for alias in node.names)
    if page != API_PAGE:
        yield from re.findall(r"`(loadlens(?:\.\w+)+)\.(\w+)[(`]", page.read_text())


def list_loaded_libraries(statements):
    """Return the third-party packages that `statements` load in a new interpreter."""
    script = (
        f"import sys; initial = set(sys.modules); {statements}; "
        "print(*sys.modules.keys() - initial, file=sys.stderr)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    packages = {module.partition(".")[0] for module in result.stderr.split()}
    return {name for name in packages - sys.stdlib_module_names if name[0] != "_"} - {"loadlens"}


def test_importing_the_package_loads_no_third_party_library():
    assert list_loaded_libraries("import loadlens; loadlens.__version__") == set()


def test_using_a_name_loads_its_libraries():
    libraries = list_loaded_libraries("import loadlens; loadlens.simulate_home")
    assert "numpy" in libraries
    assert not libraries & {"numba", "polars"}


def test_help_loads_only_click():
    statements = "from loadlens.cli.main import main; main(['--help'], standalone_mode=False)"
    assert list_loaded_libraries(statements) == {"click"}


def test_version_equals_that_of_the_distribution():
    assert loadlens.__version__ == version("loadlens")


def test_api_page_lists_every_export_with_its_module():
    rows = re.findall(r"^\| (`.+?`) \| `([\w.]+)` \|", API_PAGE.read_text(), re.MULTILINE)
    modules = {name: module for names, module in rows for name in re.findall(r"\w+", names)}

    assert {*modules, "__version__"} == set(loadlens.__all__)
    for name, module in modules.items():
        assert getattr(loadlens, name) is getattr(import_module(module), name)


def test_every_documented_import_resolves_and_is_exported():
    imports = {pair for page in PAGES for pair in find_documented_imports(page)}

    assert ("loadlens.models.habits.analysis", "analyse") in imports
    assert ("loadlens.solvers.dictionary", "learn_bases") in imports
    for module, name in imports:
        assert name in loadlens.__all__, f"{module}.{name}"
        assert getattr(import_module(module), name) is getattr(loadlens, name)


def test_dir_lists_the_documented_names_without_loading_them():
    assert set(dir(loadlens)) == set(loadlens.__all__)
    assert list_loaded_libraries("import loadlens; dir(loadlens)") == set()


def test_api_page_examples_give_the_stated_results():
    namespace = {}

    for example in find_examples(API_PAGE):
        exec(example, namespace)

    total_kwh = namespace["estimates"].select_dtypes(float).to_numpy().sum()
    assert total_kwh == pytest.approx(namespace["mains_kwh"].sum())
    assert list(namespace["runs"].query("appliance == 'ev'")["kwh"]) == pytest.approx([21] * 7)
    june_kwh = namespace["june_kwh"]
    assert june_kwh.actual_kwh / june_kwh.expected_kwh == pytest.approx(0.9, abs=0.005)
    assert ("occupancy=empty", "lights=off", 200, 200) in namespace["rules"].rows()
