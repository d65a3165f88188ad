"""This module reads recordings and saves pictures for `spectrum.py` and `equaliser.py`."""

import argparse
import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure


@dataclass(frozen=True)
class Recording:
    name: str
    # The samples have the shape (channels, time).
    samples: np.ndarray
    # The rate counts samples per second.
    rate: float


def readable(name: str | Path) -> str:
    """Replaces the bytes of a file's name that are not text, which cannot be drawn or printed."""
    return os.fsencode(name).decode(errors="replace")


def refusal(name: str | Path, cause: str) -> SystemExit:
    return SystemExit(f"cannot use {readable(name)}: {cause}")


def read_wav(path: str | Path, least_samples: int) -> Recording:
    """Reads a WAV file of any encoding, or exits with a line that says what is wrong with it."""
    try:
        import soundfile
    except ImportError:
        raise refusal(path, "reading it needs soundfile: pip install soundfile") from None
    try:
        if not (contents := Path(os.path.expanduser(path)).read_bytes()):
            raise refusal(path, "the file is empty")
        samples, rate = soundfile.read(io.BytesIO(contents), always_2d=True)
    except OSError as error:
        raise refusal(path, error.strerror) from None
    except soundfile.LibsndfileError as error:
        raise refusal(path, f"it is not a readable WAV file ({error.error_string})") from None
    if len(samples) < least_samples:
        raise refusal(path, f"it has {len(samples)} samples; give one with {least_samples} or more")
    if not np.isfinite(samples).all():
        step, channel = np.argwhere(~np.isfinite(samples))[0]
        where = (
            f"channel {channel + 1} has a sample of {samples[step, channel]} at {step / rate:g} s"
        )
        raise refusal(path, f"{where}; cut out or replace every NaN and infinity")
    if not np.ptp(samples, axis=0).any():
        raise refusal(path, "it is silent")
    return Recording(readable(Path(path).name), samples.T, rate)


def picture_path(text: str) -> Path:
    """Returns the path to save to. As in Matplotlib, a name with no extension gets ".png"."""
    path = Path(os.path.expanduser(text))
    if not os.path.isdir(path) and path.suffix in ("", "."):
        path = path.with_name(f"{path.name.rstrip('.')}.png")
    is_picture = path.suffix[1:].lower() in FigureCanvasBase.get_supported_filetypes()
    if os.path.isdir(path) or not os.path.isdir(path.parent) or not is_picture:
        raise argparse.ArgumentTypeError(f"cannot save {text}. Name a PNG in an existing folder.")
    return path


def save(figure: Figure, path: Path) -> None:
    try:
        # Matplotlib cannot draw a very long line in one piece.
        with rc_context({"agg.path.chunksize": 10_000}):
            figure.savefig(path, dpi=110)
    except (OSError, RuntimeError, ValueError) as error:
        advice = "Give --out a PNG in a folder of yours."
        raise SystemExit(f"cannot save {readable(path)}: {error}. {advice}") from None
    print(f"saved {readable(path)}")
