"""Other denoisers, each as ``peer(noisy, sigma) -> estimate`` on one thread, in 0..255."""

import numpy as np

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


def cycle_spins(noisy, sigma):
    """scikit-image's BayesShrink, averaged over 16 shifts."""
    from skimage.restoration import cycle_spin, denoise_wavelet

    axis = -1 if noisy.ndim == 3 else None
    options = {"sigma": sigma, "rescale_sigma": False, "channel_axis": axis}
    return cycle_spin(noisy, denoise_wavelet, 3, func_kw=options, workers=1, channel_axis=axis)
