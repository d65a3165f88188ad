import doctest
import re

import jax
import jax.numpy as jnp
import pytest

import jaxgpu
from tests.checks import ROOT

FUNCTIONS = [name for name in jaxgpu.__all__ if name.islower()]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_examples(empty_cache, name):
    names = {"jax": jax, "jnp": jnp, "jaxgpu": jaxgpu}
    (examples,) = doctest.DocTestFinder().find(getattr(jaxgpu, name), globs=names)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert failed == 0 < attempted


def test_the_python_in_the_manual_runs():
    blocks = [re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES]
    assert any(blocks)
    for page in blocks:
        exec("\n".join(page), {})


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\(([^)#:]+)[^):]*\)", page.read_text()):
            assert (page.parent / link).exists(), (page, link)
