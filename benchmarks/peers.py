"""Other libraries' methods, each as ``peer(observed, sigma) -> estimate`` on one thread, in 0..255."""

import os
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import ndimage, signal
from skimage import registration, restoration

# bm3dcpu works on one colour plane at a time; this is the usual orthonormal opponent space.
OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


def bm3d(noisy, sigma):
    """The `bm3d` package of Tampere University. `sigma` may be a power spectrum in its form."""
    import bm3d as package

    np.trapz = np.trapezoid  # noqa: NPY201 - its correlated-noise path still calls the removed name
    profile = package.BM3DProfile()
    profile.num_threads = 1
    run = package.bm3d_rgb if noisy.ndim == 3 else package.bm3d
    return run(noisy / 255, sigma / 255 ** (2 if np.ndim(sigma) else 1), profile) * 255


def bm3dcpu(noisy, sigma, *, block_step):
    """The hand-vectorised VapourSynth plug-in: basic stage, then final stage."""
    import vapoursynth as vs

    core = vs.core
    core.num_threads = 1
    colour = noisy.ndim == 3
    planes = np.moveaxis(noisy @ OPPONENT.T, -1, 0) if colour else noisy[None]
    blank = core.std.BlankClip(
        width=noisy.shape[1], height=noisy.shape[0], length=1, format=vs.YUV444PS if colour else vs.GRAYS
    )

    def fill(n, f):
        frame = f.copy()
        for index, plane in enumerate(planes):
            np.asarray(frame[index])[:] = plane / 255
        return frame

    clip = core.std.ModifyFrame(blank, blank, fill)
    # The plug-in scales sigma by 3/4 inside; without these factors it loses 2 dB.
    options = {"block_step": block_step, "chroma": colour}
    basic = core.bm3dcpu.BM3D(clip, sigma=[1.33 * sigma] * len(planes), **options)
    final = core.bm3dcpu.BM3D(clip, ref=basic, sigma=[1.2 * sigma] * len(planes), **options)
    frame = final.get_frame(0)
    result = np.stack([np.asarray(frame[index]) for index in range(len(planes))], axis=-1) * 255
    return result @ OPPONENT if colour else result[..., 0]


def bm3dcpu_temporal(noisy, sigma, block_step=4):
    """The same plug-in on grey frames, with three frames on each side joining the groups."""
    import vapoursynth as vs

    core = vs.core
    core.num_threads = 1
    blank = core.std.BlankClip(width=noisy.shape[2], height=noisy.shape[1], length=len(noisy), format=vs.GRAYS)

    def fill(n, f):
        frame = f.copy()
        np.asarray(frame[0])[:] = noisy[n] / 255
        return frame

    clip, options = core.std.ModifyFrame(blank, blank, fill), {"block_step": block_step, "radius": 3}
    basic = core.bm3dcpu.BM3Dv2(clip, sigma=[1.33 * sigma], **options)
    final = core.bm3dcpu.BM3Dv2(clip, ref=basic, sigma=[1.2 * sigma], **options)
    return np.array([np.array(final.get_frame(index)[0]) for index in range(len(noisy))]) * 255


@cache
def _ffdnet_layers(kind):
    import torch

    torch.set_num_threads(1)
    stored = np.load(Path(os.environ.get("FFDNET", "ffdnet"), f"{kind}.npz"))
    return [
        (torch.tensor(stored[f"w{at}"]).contiguous(memory_format=torch.channels_last), torch.tensor(stored[f"b{at}"]))
        for at in range(len(stored) // 2)
    ]


def ffdnet(noisy, sigma):
    """The network of Zhang, Zuo and Zhang (2018), in PyTorch and float32.

    The folder named by the variable FFDNET holds its published weights, as w0, b0, w1... in grey.npz and colour.npz.
    """
    import torch
    from torch.nn import functional

    even = np.pad(np.atleast_3d(noisy), [(0, len(noisy) % 2), (0, noisy.shape[1] % 2), (0, 0)], "edge")
    x = torch.tensor(even / 255, dtype=torch.float32).permute(2, 1, 0)[None]
    x = functional.pixel_unshuffle(x, 2).transpose(2, 3)  # the weights expect the four phases column by column
    x = torch.cat([x, torch.full_like(x[:, :1], sigma / 255)], 1).contiguous(memory_format=torch.channels_last)
    for index, layer in enumerate(_ffdnet_layers("grey" if noisy.ndim == 2 else "colour")):
        x = functional.conv2d(x.relu_() if index else x, *layer, padding=1)
    result = 255 * functional.pixel_shuffle(x.transpose(2, 3), 2)[0].permute(2, 1, 0).numpy()
    return result[: len(noisy), : noisy.shape[1]].reshape(noisy.shape)


def cycle_spins(noisy, sigma):
    """scikit-image's BayesShrink, averaged over 16 shifts."""
    axis = -1 if noisy.ndim == 3 else None
    options = {"sigma": sigma, "rescale_sigma": False, "channel_axis": axis}
    return restoration.cycle_spin(noisy, restoration.denoise_wavelet, 3, func_kw=options, workers=1, channel_axis=axis)


bm3dcpu_step_3, bm3dcpu_step_4 = (partial(bm3dcpu, block_step=step) for step in (3, 4))


def nl_means(noisy, sigma):
    return restoration.denoise_nl_means(noisy, patch_size=5, patch_distance=6, h=0.6 * sigma, sigma=sigma)


def local_wiener(noisy, sigma):
    return signal.wiener(noisy, 5, sigma**2)


def _gaussian_psf(width=1.5):
    return np.outer(line := np.exp(-0.5 * (np.arange(-6, 7) / width) ** 2), line) / line.sum() ** 2


def richardson_lucy(blurred, sigma):
    """Fifteen iterations, on mirrored borders."""
    return restoration.richardson_lucy(np.pad(blurred, 16, "symmetric"), _gaussian_psf(), 15, clip=False)[
        16:-16, 16:-16
    ]


def unsupervised_wiener(blurred, sigma):
    """scikit-image's Wiener filter that, like ours, finds its own weight; on mirrored borders."""
    padded = np.pad(blurred, 28, "symmetric")
    return restoration.unsupervised_wiener(padded, _gaussian_psf(), clip=False, rng=0)[0][28:-28, 28:-28]


def biharmonic(holed, sigma):
    return restoration.inpaint_biharmonic(np.nan_to_num(holed), np.isnan(holed))


def cubic(small, sigma):
    return ndimage.zoom(small, 2, grid_mode=True, mode="reflect")


def median(frames, sigma):
    return np.median(frames, axis=0)


def registered(frames):
    """scikit-image's shifts and SciPy's interpolation."""
    shifts = [registration.phase_cross_correlation(frames[0], frame, upsample_factor=20)[0] for frame in frames[1:]]
    moved = [ndimage.shift(frame, shift, cval=np.nan) for frame, shift in zip(frames[1:], shifts, strict=True)]
    return np.array([frames[0], *moved])


def registered_clipping(frames, sigma):
    """The same, and then Astropy's sigma clipping."""
    from astropy.stats import sigma_clip

    return sigma_clip(np.ma.masked_invalid(registered(frames)), axis=0).mean(axis=0).filled(np.nan)


def estimate_sigma(noisy, sigma):
    return restoration.estimate_sigma(noisy)
