"""These tests run the examples in the docstrings and the manual, and check the reference's names.

The Python blocks of one page run in order and share their variables. A `text` block that directly
follows a Python block holds what that block prints, and `...` in it matches any text. `make docs`
checks the links under docs/, so only the README's links are checked here.
"""

import ast
import doctest
import os
import re
import statistics
import textwrap
from dataclasses import dataclass
from unittest import mock

import jax
import jax.numpy as jnp
import pytest

import jaxgpu
from benchmarks import publish
from benchmarks.programs import LOOPS
from jaxgpu._compare import Comparison
from tests.checks import ROOT

JAX_HELPERS = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]
OWN_NAMES = [name for name in jaxgpu.__all__ if name not in JAX_HELPERS and name[0] != "_"]
FUNCTIONS = [name for name in OWN_NAMES if name.islower()]
README = ROOT / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

FENCE = re.compile(r"^ *(```+|~~~+)([^\n]*)\n(.*?)^ *\1 *$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class CodeBlock:
    language: str
    text: str
    line: int
    """The opening fence is on this line of the page, counting from 1."""
    output: str | None
    """This is the content of the `text` block that directly follows, if there is one."""


def code_blocks(markdown):
    fences = list(FENCE.finditer(markdown))
    for fence, following in zip(fences, [*fences[1:], None], strict=False):
        adjoins = following and not markdown[fence.end() : following.start()].strip()
        yield CodeBlock(
            language=fence[2].strip(),
            text=textwrap.dedent(fence[3]),
            line=markdown.count("\n", 0, fence.start()) + 1,
            output=textwrap.dedent(following[3]) if adjoins and following[2] == "text" else None,
        )


def is_python_that_would_not_run(block):
    if block.language == "python":
        return False
    if "py" in block.language.lower() or block.text.startswith(">>>"):
        return True
    try:
        nodes = list(ast.walk(ast.parse(block.text)))
    except SyntaxError:
        return False
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    imports = any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)
    return imports or not names.isdisjoint({"jax", "jnp", "lax", "jaxgpu"})


def heading_anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def own_surroundings(as_shipped, empty_cache, tmp_path, monkeypatch):
    """Lets an example write files and change settings without affecting another test."""
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):
        yield
    jax.clear_caches()  # JAX would keep the functions that it lowered under those settings.


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_examples(own_surroundings, name):
    names = {"jax": jax, "jnp": jnp, "jaxgpu": jaxgpu}
    (examples,) = doctest.DocTestFinder().find(getattr(jaxgpu, name), globs=names)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert failed == 0 < attempted


@pytest.mark.parametrize("name", JAX_HELPERS)
def test_helpers_without_examples_of_ours_are_jax_s_own(name):
    assert getattr(jaxgpu, name) is getattr(jnp.fft, name)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=page_name
)
def test_a_page_s_examples_run_and_print_what_it_shows(own_surroundings, capsys, page):
    examples = [block for block in code_blocks(page.read_text()) if block.language == "python"]
    assert len(examples) == page.read_text().count("```python")
    variables = {"__name__": "__main__"}
    for block in examples:
        # The blank lines make a traceback give the line numbers of the page.
        exec(compile("\n" * block.line + block.text, str(page), "exec"), variables)
        printed = capsys.readouterr().out
        if block.output is not None:
            # A page may shorten an output with `...`, and break its long lines.
            options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            matches = doctest.OutputChecker().check_output(block.output, printed, options)
            assert matches, f"The example at line {block.line} printed:\n{printed}"


def test_no_example_is_fenced_so_that_it_does_not_run():
    blocks = [(page, block) for page in PAGES for block in code_blocks(page.read_text())]
    assert [
        f"{page_name(page)}:{block.line}"
        for page, block in blocks
        if is_python_that_would_not_run(block)
    ] == []


@pytest.mark.parametrize(
    "markdown",
    [
        "```py\nx = 1\n```",
        "```{code-block} python\nx = 1\n```",
        "```text\ny = jaxgpu.fft(x)\n```",
        "```\n>>> 1 + 1\n2\n```",
        "- A list item holds this block.\n\n  ~~~\n  import jaxgpu\n  ~~~",
    ],
)
def test_python_under_another_fence_is_noticed(markdown):
    (block,) = code_blocks(markdown)
    assert is_python_that_would_not_run(block)


def test_the_reference_has_every_public_name_once():
    reference = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    documented = re.findall(r"^\.\. auto\w+:: ([\w.]+)(?:\(\))?$", reference, re.MULTILINE)
    report = jaxgpu.explain(jaxgpu.fft, jnp.ones(4), target="sm_90")
    returned = map(type, (report, report.operations[0], jaxgpu.cache_info()))
    expected = [f"jaxgpu.{name}" for name in OWN_NAMES]
    expected += [f"{kind.__module__}.{kind.__name__}" for kind in (*returned, Comparison)]
    assert sorted(documented) == sorted(expected)
    assert [name for name in JAX_HELPERS if f"`jaxgpu.{name}`" not in reference] == []


def test_the_readme_s_links_lead_to_files_and_headings():
    links = re.findall(r"\]\(([^):]+)\)", README.read_text())
    assert links
    for link in links:
        path, _, anchor = link.partition("#")
        page = ROOT / path if path else README
        assert page.exists(), link
        assert not anchor or anchor in heading_anchors(page), link


def test_the_readme_s_headline_figures_are_the_measured_ones():
    measurements = publish.load(publish.DOCS)

    def speed_ups(device, *families):
        rows = [row for each in families for row in publish.ranked(measurements, device, each)]
        return [row["speed_up"] for row in rows]

    ffts = [family for family in publish.CATEGORIES if "FFTs" in family]
    scans = ["Cumulative functions", "Linear recurrences", "Associative scans"]
    taken, expected = publish.taken_over(measurements), []
    for is_loop in (False, True):
        programs = [each for name, each in taken.items() if (name in LOOPS) == is_loop]
        expected += [min(programs), max(programs), statistics.geometric_mean(programs)]
    for families in (ffts, scans, ["Selective scans"]):
        figures = speed_ups("GPU", *families)
        expected += [min(figures), max(figures)]
    expected.append(min(speed_ups("GPU", "Convolutions")))
    for families in (ffts, scans):
        figures = [figure for device in publish.CPUS for figure in speed_ups(device, *families)]
        expected += [min(figures), max(figures)]
    cases = measurements["GPU"]["cases"]
    spectra = [row["speed_up"] for name, row in cases.items() if re.match("(i?stft|welch) ", name)]
    filters = [
        row["peers"]["CuPy"]["floors"] / row["jaxgpu_floors"]
        for name, row in cases.items()
        if name.startswith("sosfilt") and "CuPy" in row.get("peers", {})
    ]
    expected += [min(spectra), max(spectra), min(filters), max(filters)]

    section = README.read_text().partition("## Speed")[2].partition("##")[0]
    stated = re.findall(r"\b\d+(?:\.\d+)?\b", section)
    for text, figure in zip(stated, expected, strict=True):
        assert text == f"{figure:.{len(text.partition('.')[2])}f}"
