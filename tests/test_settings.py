"""Settings work as people type them, in shells and in files that expand nothing."""

from pathlib import Path

import pytest

import jaxgpu
from jaxgpu import _config


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("XDG_CACHE_HOME", "~/other", "{home}/other/jaxgpu"),
        ("XDG_CACHE_HOME", "$HOME/other/", "{home}/other/jaxgpu"),
        ("XDG_CACHE_HOME", "{home}/a b\r", "{home}/a b/jaxgpu"),
        ("XDG_CACHE_HOME", "", "{home}/.cache/jaxgpu"),
        ("XDG_CACHE_HOME", "relative", "{home}/.cache/jaxgpu"),
        ("XDG_CACHE_HOME", "~no-such-user/other", "{home}/.cache/jaxgpu"),
        ("JAXGPU_CACHE_DIR", " ~/kernels ", "{home}/kernels"),
        ("JAXGPU_CACHE_DIR", '"${{HOME}}/kernels"', "{home}/kernels"),
        ("JAXGPU_CACHE_DIR", " ", "{home}/.cache/jaxgpu"),
        ("JAXGPU_CACHE_DIR", "relative", "relative"),
    ],
)
def test_the_cache_s_folder(monkeypatch, tmp_path, variable, value, expected):
    monkeypatch.delenv("JAXGPU_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, value.format(home=tmp_path))
    assert jaxgpu.cache_info().directory == Path(expected.format(home=tmp_path))


def test_a_home_that_does_not_exist_makes_no_folder(monkeypatch):
    monkeypatch.setenv("JAXGPU_CACHE_DIR", "~no-such-user/kernels")
    assert jaxgpu.cache_info().directory is None


@pytest.mark.parametrize(
    ("variable", "read", "clean", "default"),
    [
        ("JAXGPU_FALLBACK", _config.fallback_policy, "error", "warn"),
        ("JAXGPU_CPU_ISA", _config.instruction_set, "avx2", None),
        ("JAXGPU_TARGET", _config.target_name, "sm_90", None),
    ],
)
def test_case_blanks_and_quotes_do_not_matter(monkeypatch, variable, read, clean, default):
    for typed in (clean.upper(), f" {clean}\r", f"'{clean}'"):
        monkeypatch.setenv(variable, typed)
        assert read() == clean
    monkeypatch.setenv(variable, " ")
    assert read() == default
