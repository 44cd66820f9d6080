"""Imports point one way, and light commands do not pay for heavy libraries."""

import ast
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

# Each part, and the parts that it may import. Anything may import bodl_schemas. "bodl" is the
# modules at the top of the package.
BELOW_CORE = {"bodl", "bodl.native", "bodl.storage", "bodl.read", "bodl.learner", "bodl.drift"}
BELOW_TASK = {*BELOW_CORE, "bodl_producers", "bodl.core", "bodl.write"}
BELOW_KAFKA = {*BELOW_TASK, "bodl.task", "bodl.administration"}
SERVICES = {"bodl.kafka", "bodl.broker", "bodl.observe"}
MAY_IMPORT = {
    "bodl_schemas": set(),
    "bodl_producers": set(),
    "bodl": set(),
    "bodl.native": {"bodl"},
    "bodl.storage": {"bodl", "bodl.native"},
    "bodl.read": {"bodl", "bodl.native", "bodl_producers"},
    "bodl.drift": {"bodl", "bodl.native", "bodl.read", "bodl.learner", "bodl_producers"},
    "bodl.learner": {"bodl", "bodl.native", "bodl.storage", "bodl.read", "bodl.drift"},
    "bodl.core": {*BELOW_CORE, "bodl_producers"},
    "bodl.write": {*BELOW_CORE, "bodl.core"},
    "bodl.task": BELOW_TASK,
    "bodl.administration": {*BELOW_TASK, "bodl.task"},
    "bodl.library": {"bodl", "bodl.native", "bodl.read", "bodl_producers"},
    "bodl.model": {*BELOW_CORE, "bodl.core", "bodl.library"},
    "bodl.regressor": {*BELOW_CORE, "bodl.core", "bodl.library", "bodl.model"},
    "bodl.broker": {"bodl"},
    "bodl.kafka": BELOW_KAFKA,
    "bodl.observe": {"bodl", "bodl.kafka"},
    "bodl.evaluation": BELOW_KAFKA,
    "bodl.inspection": {*BELOW_KAFKA, "bodl.kafka"},
    "bodl.comparison": {*BELOW_KAFKA, "bodl.kafka"},
    "bodl.serve": {*BELOW_KAFKA, "bodl.kafka"},
    "bodl.demo": {*BELOW_KAFKA, *SERVICES},
    "bodl.cli": {
        *BELOW_KAFKA,
        *SERVICES,
        "bodl.demo",
        "bodl.evaluation",
        "bodl.inspection",
        "bodl.serve",
        "bodl.comparison",
    },
}
ENTRY_POINTS = {"bodl.__init__", "bodl.__main__"}
NO_KAFKA = {"bodl_schemas", "bodl.library", "bodl.model", "bodl.regressor", *BELOW_KAFKA} - {
    "bodl_producers"
}


def part(module):
    pieces = module.split(".")
    return next((name for name in (".".join(pieces[:2]), pieces[0]) if name in MAY_IMPORT), None)


def imports(source):
    """Every import, those inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def violations(module, source):
    own = part(module)
    allowed = {None, own, "bodl_schemas", *MAY_IMPORT[own]}
    return [
        f"{module} imports {name}"
        for name in imports(source)
        if part(name) not in allowed
        or name.startswith(".")  # A relative import would slip past this check.
        or (own in NO_KAFKA and name.startswith("confluent_kafka"))
    ]


def test_a_public_class_name_has_one_meaning():
    """But for a prediction, which `serve` and the topic both give."""
    roots = ROOT / "worker", ROOT / "schemas", ROOT / "producers"
    source = "\n".join(path.read_text() for root in roots for path in root.rglob("*.py"))
    names = re.findall(r"^class ([A-Z]\w*)", source, re.MULTILINE)
    assert {it for it in names if names.count(it) > 1} == {"Prediction"}


def test_imports_point_one_way():
    sources = {
        ".".join(path.relative_to(ROOT / root).with_suffix("").parts): path.read_text("utf-8")
        for root in ("worker", "schemas", "producers")
        for path in (ROOT / root).rglob("*.py")
    }
    assert {part(module) for module in sources} >= {*MAY_IMPORT["bodl.cli"], "bodl_schemas"}
    checked = sorted(sources.keys() - ENTRY_POINTS)
    assert [fault for module in checked for fault in violations(module, sources[module])] == []


@pytest.mark.parametrize(
    ("folder", "package", "allowed"),
    [
        ("drift", "bodl.learner.", ("bodl.learner.steps.", "bodl.learner.numbers.estimates.")),
        ("core/join", "bodl.learner.", ("bodl.learner.steps.", "bodl.learner.numbers.estimates.")),
        ("core/join", "bodl.core.", ("bodl.core.join", "bodl.core.settings.")),
    ],
)
def test_a_part_knows_little_of_its_neighbour(folder, package, allowed):
    sources = sources_under(f"worker/bodl/{folder}").values()
    names = [name for source in sources for name in imports(source) if name.startswith(package)]
    assert names and [name for name in names if not name.startswith(allowed)] == []


def sources_under(*folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in paths}


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("tests", {"benchmarks"}),
        ("benchmarks", {"tests"}),
        ("harness", {"tests", "benchmarks"}),
        *((it, {"tests", "benchmarks", "harness"}) for it in ("worker", "schemas", "producers")),
    ],
)
def test_tests_and_benchmarks_share_only_the_harness(folder, forbidden):
    """But for the tests of the benchmarks' own helpers."""
    sources = sources_under(folder)
    assert sources
    assert not [
        f"{path} imports {name}"
        for path, source in sources.items()
        for name in imports(source)
        if name.partition(".")[0] in forbidden and not path.startswith("tests/benchmarks/")
    ]


def test_no_consumer_of_a_test_or_benchmark_is_closed_without_a_deadline():
    """Use `harness.cleanup.open_consumer`, or `deadline.close`."""
    unbounded = re.compile(r"(closing\(|with )Consumer\(|consumer\.close\(")
    sources = sources_under("tests", "benchmarks", "harness")
    assert not [path for path, source in sources.items() if unbounded.search(source)]


@pytest.mark.parametrize(
    "source",
    [
        "import bodl.kafka.runtime.worker",
        "def f():\n from bodl import core",
        "import confluent_kafka",
    ],
)
def test_an_import_against_the_direction_is_caught(source):
    assert violations("bodl.learner.steps", source)


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import bodl_schemas", {"numpy", "numba", "bodl", "confluent_kafka"}),
        (
            "import bodl.cli.main as cli; cli.execute(['--help'])",
            {"numba", "torch", "pyarrow", "httpx2", "tomlkit"},
        ),
        (
            "import os; os.environ.clear(); import bodl.cli.main as cli; cli.execute(['datasets'])",
            {"bodl.cli.run", "bodl.cli.remembered"},
        ),
        ("import bodl.kafka.runtime.worker, bodl.evaluation, bodl.model", {"torch"}),
    ],
    ids=["schemas", "commands", "one command", "worker"],
)
def test_heavy_libraries_load_only_where_they_are_used(program, unwanted):
    listing = f"{program}; import sys; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", listing], capture_output=True, text=True, check=True
    )
    assert unwanted & set(done.stdout.splitlines()[-1].split()) == set()
