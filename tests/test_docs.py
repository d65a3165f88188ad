import doctest
import re

import jax
import jax.numpy as jnp
import pytest

import jaxgpu
from tests.checks import ROOT

JAX_HELPERS = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]
FUNCTIONS = [name for name in jaxgpu.__all__ if name.islower() and name not in JAX_HELPERS]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_examples(empty_cache, name):
    names = {"jax": jax, "jnp": jnp, "jaxgpu": jaxgpu}
    (examples,) = doctest.DocTestFinder().find(getattr(jaxgpu, name), globs=names)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert failed == 0 < attempted


@pytest.mark.parametrize("name", JAX_HELPERS)
def test_helpers_without_examples_of_ours_are_jax_s_own(name):
    assert getattr(jaxgpu, name) is getattr(jnp.fft, name)


def test_the_python_in_the_manual_runs():
    blocks = [re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES]
    assert any(blocks)
    for page in blocks:
        exec("\n".join(page), {})


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\(([^)#:]+)[^):]*\)", page.read_text()):
            assert (page.parent / link).exists(), (page, link)
