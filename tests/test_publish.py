"""These tests check how the benchmarks' results become the manual's figures."""

import json
import shutil

import pytest

from benchmarks import publish
from benchmarks.programs import PROGRAMS


def test_the_manual_shows_its_file_of_measurements():
    """If this fails, run `python -m benchmarks.publish --render-only`."""
    measurements = publish.load(publish.DOCS)
    page = (publish.DOCS / publish.PAGE).read_text(encoding="utf-8")
    assert page == publish.rendered_page(page, measurements)
    assert publish.digest(measurements).encode() in (publish.DOCS / publish.CHART).read_bytes()


@pytest.mark.parametrize("device", publish.GROUPS)
def test_each_case_of_a_measured_group_has_figures_and_is_in_one_category(device):
    measurements = publish.load(publish.DOCS)
    categories = [publish.ranked(measurements, device, each) for each in publish.CATEGORIES]
    shown = [row["case"] for rows in categories for row in rows]
    groups = publish.measured_groups(measurements, device)
    expected = [name for group, name in publish.published_cases(device) if group in groups]
    assert sorted(shown) == sorted(expected) == sorted(measurements[device]["cases"])


@pytest.mark.parametrize(
    ("rows", "chosen"), [("", ""), ("a", "a"), ("ab", "ab"), ("abcd", "abd"), ("abcde", "ace")]
)
def test_the_table_has_a_family_s_worst_median_and_best_cases(rows, chosen):
    assert publish.representatives(list(rows)) == list(chosen)


def test_the_run_with_the_median_speed_up_is_published():
    cases = publish.published_cases("GPU")
    reports = [
        {"machine": {}, "results": [{"group": g, "case": n, "speed_up": x} for g, n in cases]}
        for x in (2.0, 40.0, 3.0, 1.0, 2.5)
    ]
    published = publish.measurements_in(reports)["GPU"]["cases"]
    assert {figures["speed_up"] for figures in published.values()} == {2.5}


def report_of(machine, *groups, without=()):
    """Returns made-up results of some of the GPU's groups, in which only `mamba` stays with XLA."""
    figures = {"jaxgpu_seconds": 1.0, "jax_seconds": 12.34, "speed_up": 12.34}
    rows = [
        {"group": group, "case": name, "kernel_calls": int(name != "mamba"), **figures}
        for group, name in publish.published_cases("GPU")
        if group in groups and name not in without
    ]
    return {"machine": machine, "results": rows}


@pytest.fixture
def run_publish(monkeypatch, tmp_path):
    """Gives a function that publishes reports in a copy of the manual, and returns its figures."""
    for name in (publish.DATA, publish.PAGE):
        shutil.copy(publish.DOCS / name, tmp_path)
    monkeypatch.setattr(publish, "DOCS", tmp_path)

    def run(*reports):
        paths = [tmp_path / f"{number}.json" for number in range(len(reports))]
        for path, report in zip(paths, reports, strict=True):
            path.write_text(json.dumps(report))
        monkeypatch.setattr("sys.argv", ["publish", *map(str, paths)])
        publish.main()
        return publish.load(tmp_path)

    return run


def test_publishing_every_group_replaces_a_device(run_publish, tmp_path):
    stored, (first, *others) = publish.load(tmp_path), publish.GROUPS["GPU"]
    published = run_publish(report_of({"GPU": "A"}, first), report_of({"GPU": "A"}, *others))
    assert all(published[device] == stored[device] for device in publish.CPUS)
    page = (tmp_path / publish.PAGE).read_text(encoding="utf-8")
    assert page.count("| GPU | 1000.00 ms | 12340.00 ms | 12.34 |") == page.count("| GPU |") > 0
    assert "# GPU A\n" in page
    assert (tmp_path / publish.CHART).exists()


def test_publishing_one_group_keeps_the_others(run_publish, tmp_path, capsys):
    stored = publish.load(tmp_path)["GPU"]
    published = run_publish(report_of(stored["machine"], "programs"))
    cases = published["GPU"]["cases"]
    assert {name for name in cases if cases[name] != stored["cases"].get(name)} == set(PROGRAMS)
    assert cases.keys() >= stored["cases"].keys()
    assert publish.taken_over(published) == dict.fromkeys(PROGRAMS.keys() - {"mamba"}, 12.34)
    assert "the figures of the GPU are new for programs\n" in capsys.readouterr().out


@pytest.mark.parametrize("device", publish.CPUS)
def test_a_run_on_the_cpu_replaces_only_its_own_instruction_set(run_publish, tmp_path, device):
    stored, machine = publish.load(tmp_path), {"instruction set": publish.CPUS[device]}
    figures = {"seconds": {"jaxgpu": 1.0, "jax": 7.0}, "speed_ups": {"jax": 7.0}}
    rows = [{"group": g, "case": name, **figures} for g, name in publish.published_cases(device)]
    published = run_publish({"machine": machine, "results": rows})
    assert [each for each in published if published[each] != stored[each]] == [device]
    page = (tmp_path / publish.PAGE).read_text(encoding="utf-8")
    assert page.count(f"| {device} | 1000.00 ms |") == page.count(f"| {device} |") > 0
    assert f"JAXGPU_CPU_ISA={publish.CPUS[device]} python -m benchmarks cpu\n" in page


def test_the_page_shows_a_group_once_it_has_figures():
    stored, page = publish.load(publish.DOCS), (publish.DOCS / publish.PAGE).read_text("utf-8")
    fresh = publish.measurements_in([report_of(stored["GPU"]["machine"], "selective")])
    for name in fresh["GPU"]["cases"]:
        stored["GPU"]["cases"].pop(name, None)
    before, after = (
        publish.rendered_page(page, m) for m in (stored, publish.merged(stored, fresh))
    )
    for text in ("| **Selective scans** |", "| `selective_scan ", " associative selective "):
        assert text not in before
        assert text in after


def test_signals_are_published_with_their_peers_and_without_jax():
    stored, page = publish.load(publish.DOCS), (publish.DOCS / publish.PAGE).read_text("utf-8")
    reports = [report_of(stored["GPU"]["machine"], "signals") for _ in range(3)]
    peers = {"CuPy": {"floors": 23, "error": 0.03, "version": "14"}, "PyTorch": {"failure": "none"}}
    for seconds, report in zip((3.0, 1.0, 2.0), reports, strict=True):
        for row in report["results"]:
            row |= {"jaxgpu_seconds": seconds, "jaxgpu_floors": 1.2, "error": 1e-7, "peers": peers}
            row |= dict.fromkeys(["jax_seconds", "jax_floors", "speed_up"])
    measurements = publish.merged(stored, publish.measurements_in(reports))
    page, rows = publish.rendered_page(page, measurements), reports[0]["results"]
    assert "| Case | Time | jaxgpu | JAX | CuPy 14 |\n" in page
    assert page.count("` | 2000.00 ms | 1.20 (1e-07) |  | 23.00 (3e-02) |\n") == len(rows)
    assert len(publish.ranked(measurements, "GPU", publish.SIGNALS)) == len(rows)


@pytest.mark.parametrize(
    ("reports", "message"),
    [
        ([report_of({"GPU": "A"}, "programs")], "would mix GPU A and GPU NVIDIA"),
        ([report_of({"GPU": card}, "programs") for card in "AB"], "would mix GPU A and GPU B"),
        ([report_of({"GPU": "A"}, "programs", without=["hyena"])], "the results lack hyena"),
        ([report_of({"GPU": "A"})], "no published group"),
    ],
)
def test_publishing_takes_only_whole_groups_from_one_machine(
    run_publish, tmp_path, capsys, reports, message
):
    stored = publish.load(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        run_publish(*reports)
    assert message in capsys.readouterr().err
    assert publish.load(tmp_path) == stored
