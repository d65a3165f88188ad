"""This package holds whole programs, as people write them in plain JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from benchmarks.programs import further, further_loops, loops, sequences, spectral
from benchmarks.programs.common import Maker, trained

# The work of these programs is in sequential loops.
LOOPS: dict[str, Maker] = {
    "spiking": loops.spiking,
    "spiking_grad": trained(loops.spiking, 2),
    "envelope": loops.envelope,
    "tridiagonal": loops.tridiagonal,
    "advantages": loops.advantages,
    "rglru_loop": partial(sequences.rglru, loop=True),
    "mamba_loop": partial(sequences.mamba, loop=True),
    "kalman_loop": loops.kalman_loop,
    "kalman_loop_grad": trained(loops.kalman_loop, 2),
    "hmm_loop": loops.hmm_loop,
    "garch_grad": further_loops.garch_grad,
    "viterbi": further_loops.viterbi,
    "lorenz": further_loops.lorenz,
    "izhikevich": further_loops.izhikevich,
    "biquads": further_loops.biquads,
    "spiking_layers_grad": further_loops.spiking_layers_grad,
    "heston": further_loops.heston,
    "holt_winters": further_loops.holt_winters,
    "runoff": further_loops.runoff,
    "kalman_cholesky_grad": further_loops.kalman_cholesky_grad,
}
PROGRAMS: dict[str, Maker] = {
    "navier_stokes_2d": spectral.navier_stokes_2d,
    "navier_stokes_3d": spectral.navier_stokes_3d,
    "split_step": spectral.split_step,
    "angular_spectrum": spectral.angular_spectrum,
    "ptychography_grad": spectral.ptychography_grad,
    "fno_grad": spectral.fno_grad,
    "log_mel": spectral.log_mel,
    "stft_loss_grad": spectral.stft_loss_grad,
    "matched_filter": spectral.matched_filter,
    "hyena": sequences.hyena,
    "hyena_grad": trained(sequences.hyena, 4),
    "lru_grad": trained(sequences.lru, 2),
    "rglru": sequences.rglru,
    "rglru_grad": trained(sequences.rglru, 4),
    "mingru": sequences.mingru,
    "mingru_grad": trained(sequences.mingru, 1),
    "mamba": sequences.mamba,
    "kuramoto_sivashinsky": further.kuramoto_sivashinsky,
    "cahn_hilliard": further.cahn_hilliard,
    "mri_normal": further.mri_normal,
    "gerchberg_saxton": further.gerchberg_saxton,
    "richardson_lucy": further.richardson_lucy,
    "welch": further.welch,
    "hilbert": further.hilbert,
    "dct_poisson": further.dct_poisson,
    "s4d": further.s4d,
    "hgrn": further.hgrn,
    "log_mingru": further.log_mingru,
    "discounted_returns": further.discounted_returns,
    "volume_rendering": further.volume_rendering,
    **LOOPS,
    "kalman_parallel": loops.kalman_parallel,
    "kalman_parallel_grad": trained(partial(loops.kalman_parallel, likelihood=True), 1),
}


def at_full_size(name: str) -> tuple[Callable[..., Any], Any]:
    """Returns a program and the types of its arguments, and makes no array."""
    made = {}

    def arguments() -> Any:
        made["function"], args = PROGRAMS[name](False)
        return args

    args = jax.eval_shape(arguments)
    return made["function"], args
