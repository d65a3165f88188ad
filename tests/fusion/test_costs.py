"""These tests ask what the cost model fuses on an H100, at sizes where the choice matters."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jaxgpu
from benchmarks.programs import at_full_size
from jaxgpu._compile.compiler import compile_kernel
from jaxgpu._explain import routed_calls
from jaxgpu._program.target import target_named
from tests.sweeps import sweep

ROWS = jax.ShapeDtypeStruct((4096, 1024), "float32")
LINE = jax.ShapeDtypeStruct((1024,), "float32")


def entries(function, *args):
    return jaxgpu.explain(jaxgpu.accelerate(function), *args, target="sm_90").operations


def many_terms(x):
    return sum(jnp.roll(x, shift, 0) for shift in range(20))


def many_sines(x):
    for _ in range(8):
        x = jnp.sin(x)
    return x


@pytest.mark.parametrize(
    ("before", "fused", "reason"),
    [
        (lambda x, w: x * w, "mul", None),
        (lambda x, w: x.reshape(64, 64, -1).swapaxes(0, 1).reshape(x.shape), "transpose", None),
        (lambda x, w: x.reshape(1024, -1).T * w, "transpose", None),
        (lambda x, w: x.reshape(1024, -1).T * x, None, "transpose: the kernel would move a few"),
        (lambda x, w: x.reshape(8192, -1).T, None, "transpose: the kernel would move a few"),
        (lambda x, w: x * jnp.exp(jnp.sin(w)), "mul", "would be computed 4,096 times"),
        (lambda x, w: many_terms(x), None, "would spill registers"),
        (lambda x, w: many_sines(x), None, "instructions"),
        (lambda x, w: x**w + 1, None, "pow: branches"),
        (lambda x, w: jnp.where(x / 3 > 1, x, 0), "select_n", "gt: a difference in rounding"),
        (lambda x, w: lax.erf_inv(x) * w, "mul", "erf_inv: fused code has no form of it"),
        (lambda x, w: x @ jnp.diag(w), None, "dot_general: fused code has no form of it"),
    ],
)
def test_what_goes_into_a_prologue(before, fused, reason):
    (entry,) = entries(lambda x, w: jnp.fft.fft(before(x, w)), ROWS, LINE)
    names = " ".join(entry.fused).replace(",", "").split()
    assert fused in names if fused else not {"transpose", "pow", "dot_general"}.intersection(names)
    assert any(reason in line for line in entry.unfused) if reason else not entry.unfused
    assert all(line in str(entry) for line in entry.fused + entry.unfused)


@pytest.mark.parametrize(
    ("after", "fused", "reason"),
    [
        (lambda y: abs(y) ** 2, "after: abs, integer_pow", None),
        (lambda y: (y.real, y.imag), "after: real, imag", None),
        (lambda y: y.T, "after: transpose", None),
        (lambda y: y.reshape(64, 64, -1).T, None, "transpose: the kernel would move a few"),
        (lambda y: y[:, 1:] - y[:, :-1], None, "slice: it would save no memory traffic"),
        (lambda y: y * jnp.full((3, 1, 1), 1j), None, "mul: a broadcast repeats the result"),
        (lambda y: abs(y).sum(-1), "after: abs", "reduce_sum: a sum needs elements"),
        (lambda y: abs(y).max(-1), "after: abs", "reduce_max: fused code has no form of it"),
    ],
)
def test_what_goes_into_an_epilogue(after, fused, reason):
    (entry,) = entries(lambda x: after(jnp.fft.fft(x)), ROWS)
    assert entry.fused == ((fused,) if fused else ())
    assert any(reason in line for line in entry.unfused) if reason else not entry.unfused


@pytest.mark.parametrize(
    ("shape", "indices", "is_fused"),
    [((64, 4096), (4096,), True), ((2, 2**20), (2**20,), False), ((2, 2**20), (4096, 1024), True)],
)
def test_a_shuffle_of_long_rows_stays_with_xla(shape, indices, is_fused):
    args = jax.ShapeDtypeStruct(shape, "float32"), jax.ShapeDtypeStruct(indices, "int32")
    (entry,) = entries(lambda x, order: jnp.fft.rfft(x[:, order]), *args)
    assert any("gather" in line for line in entry.fused) == is_fused
    assert any("gather: the kernel would move" in line for line in entry.unfused) != is_fused


def test_a_cosine_transform_of_complex_numbers_says_why_it_takes_no_code():
    (entry,) = entries(lambda x: jaxgpu.dct(x * 1j) + 1, ROWS)
    assert not entry.fused
    assert "two parts of a complex number" in entry.unfused[0]


def test_a_sum_that_many_kernels_read_is_stored_once():
    def transforms(a, b, c):
        total = a + b + c
        return [jnp.fft.rfft(total * k) for k in (2, 3, 4)]

    found = entries(transforms, ROWS, ROWS, ROWS)
    assert [entry.fused for entry in found] == [("before: mul",)] * 3
    assert all("3 kernels read it" in entry.unfused[0] for entry in found)


def test_a_cropped_result_is_not_written_and_its_lines_are_not_transformed():
    planes = jax.ShapeDtypeStruct((64, 256, 256), "float32")
    (entry,) = entries(lambda x: jnp.fft.rfft2(x)[:, :16, :16], planes)
    assert "-> complex64[64,16,16]" in entry.signature


def test_zeros_that_pad_a_spectrum_are_not_read():
    def synthesised(modes):
        return jnp.fft.irfft2(jnp.zeros((64, 256, 129), "complex64").at[:, :16, :16].set(modes))

    (entry,) = entries(synthesised, jax.ShapeDtypeStruct((64, 16, 16), "complex64"))
    assert entry.signature.startswith("complex64[64,16,16] ->")


def test_a_spectrum_that_is_needed_elsewhere_stays_a_transform():
    def both(x, w):
        spectrum = jnp.fft.fft(x)
        return jnp.fft.ifft(spectrum * w), spectrum

    assert [entry.name for entry in entries(both, ROWS, LINE)] == ["fft", "ifft"]
    assert [entry.name for entry in entries(lambda *a: both(*a)[0], ROWS, LINE)] == [
        "fourier_filter"
    ]


# Each program has its count of kernel calls, and some primitives that are fused into them.
WHOLE_PROGRAMS = {
    "split_step": (1, "fft2 ifft2 exp"),
    "angular_spectrum": (2, "pad roll slice abs"),
    "ptychography_grad": (2, "gather roll"),
    "log_mel": (1, "gather concatenate abs"),
    "matched_filter": (1, "div abs"),
    "hyena": (1, "rfft irfft pad convert_element_type"),
    "hyena_grad": (3, "rfft irfft"),
    "rglru": (1, "expm1 select_n"),
    "mingru_grad": (2, "logistic concatenate"),
    "mamba": (1, "exp dot_general"),
    "volume_rendering": (1, "exp"),
}


@pytest.mark.parametrize("name", WHOLE_PROGRAMS)
def test_whole_programs_are_fused(name):
    (count, names), (function, args) = WHOLE_PROGRAMS[name], at_full_size(name)
    found = [entry for entry in entries(function, *args) if entry.name != "scan"]
    assert [entry.route for entry in found] == ["cuda"] * count
    fused = " ".join(line for entry in found for line in entry.fused).replace(",", "")
    assert set(names.split()) <= set(fused.split())


def test_a_few_fused_loads_cost_a_kernel_no_resident_block():
    function, args = at_full_size("hyena")
    ((_, route),) = routed_calls(jaxgpu.accelerate(function), args, "cuda", target_named("sm_90"))
    assert "__launch_bounds__(256, 2)" in route.program.launches[-1].kernel.source


@pytest.mark.parametrize("name", sweep(["log_mel", "rglru"], ["split_step", "hyena", "mamba"]))
def test_fused_kernels_do_not_spill(name):
    (function, args), target = at_full_size(name), target_named("sm_90")
    for _, route in routed_calls(jaxgpu.accelerate(function), args, "cuda", target):
        # The planner lets a long convolution spill a few words, even with no fused code.
        assert max(compile_kernel(each, target).local_bytes for each in route.program.kernels) <= 16
