"""Simulated series with a known truth, and the simple methods that `series.py` compares with."""

import numpy as np
from scipy import ndimage, signal

import clearbayes as cb

SPOTS = 49


def drifting(picture, frames, speed, side=128):
    """Views of a picture that moves by `speed` pixels a frame, and the (down, across) shift of each."""
    shifts = np.outer(np.arange(frames), (0.6, 0.8)) * speed
    if not speed:
        return np.broadcast_to(picture[-side:, -side:], (frames, side, side)), shifts
    return np.array([ndimage.shift(picture, shift, mode="nearest")[-side:, -side:] for shift in shifts]), shifts


def calcium(photons, *, frames=200, cells=14, decay=2.0, rate=0.02, rise=0.5, seed=0, side=64):
    """Cells of 40 pixels and `photons` each on half that light, which jump by dF/F `rise` and decay over frames.

    Returns the clean movie, each cell's mask, and where (cell, frame) the transients start.
    """
    rng, (rows, columns), centres = np.random.default_rng(seed), np.mgrid[:side, :side], []
    while len(centres) < cells:
        centre = rng.uniform(4, side - 4, 2)
        if all(np.hypot(*(centre - other)) > 7 for other in centres):
            centres.append(centre)
    masks = np.array([np.hypot(rows - row, columns - column) < 3.6 for row, column in centres])
    footprints, spikes = ndimage.gaussian_filter(masks * 1.0, (0, 0.7, 0.7)), rng.random((cells, frames)) < rate
    traces = signal.lfilter([rise], [1, -np.exp(-1 / decay)], spikes)
    ground = (0.5 + ndimage.gaussian_filter(rng.normal(size=(side, side)), 4)) * (1 - footprints.sum(0).clip(0, 1))
    return photons * (ground + np.tensordot(1 + traces.T, footprints, 1)), masks, spikes


def spots(rng, depth, width=1.3):
    """`SPOTS` Gaussians of height 1 in a volume of 24x128x128, with these sigmas across planes and within one."""
    places = np.argwhere(np.ones((7, 7))) * 17 + rng.uniform(10, 16, (SPOTS, 2))
    z, y, x = (
        np.exp(-0.5 * ((np.arange(side) - at[:, None]) / sigma) ** 2)
        for side, at, sigma in zip(
            (24, 128, 128), (rng.integers(5, 19, SPOTS), *places.T), (depth, width, width), strict=True
        )
    )
    return np.einsum("nz,ny,nx->zyx", z, y, x)


def cell(rng):
    """A ground of 5 to 25 photons that varies over some ten pixels."""
    return 15 + 10 * np.tanh(20 * ndimage.gaussian_filter(rng.normal(size=(128, 128)), 6))


def transient_shares(found, clean, masks, spikes):
    """The share of their height that transients keep, and the share that shows in the frame before."""
    got, true = (
        np.tensordot(masks / masks.sum((1, 2), keepdims=True), movie, ((1, 2), (1, 2))) for movie in (found, clean)
    )
    errors, height = got - true, np.diff(true, prepend=true[:, :1])[spikes].mean()
    errors -= np.median(errors, axis=1, keepdims=True)
    return 1 + errors[spikes].mean() / height, errors[np.roll(spikes, -1, 1) & ~spikes].mean() / height


def _denoised(values, sigma):
    return cb.denoise(values, float(sigma), workers=1).image


def block_low_rank(counts, side=16):
    """A plain local low rank for photon counts: the mean, plus a few denoised footprints and traces in each block."""
    scale = np.sqrt(ndimage.gaussian_filter(counts.mean(0), 0.7))
    values = counts / scale

    def smoothed(block):
        return ndimage.gaussian_filter(block, (1.5, 0.8, 0.8)).reshape(len(counts), -1)

    edge = np.linalg.norm(smoothed(np.random.default_rng(0).normal(size=(len(counts), side, side))), 2)
    window, change = np.outer(*[np.hanning(side + 2)[1:-1]] * 2), values - values.mean(0)
    total, weight = np.zeros(counts.shape), np.zeros(counts.shape[1:])
    for top in range(0, counts.shape[1] - side + 1, side // 2):
        for left in range(0, counts.shape[2] - side + 1, side // 2):
            area = np.s_[..., top : top + side, left : left + side]
            weight[area] += window
            traces, strengths, _ = np.linalg.svd(smoothed(change[area]), full_matrices=False)
            if rank := np.sum(strengths > 1.15 * edge):
                flat = change[area].reshape(len(counts), -1)
                prints = [_denoised(line.reshape(side, side), 1).ravel() for line in traces[:, :rank].T @ flat]
                prints = np.linalg.qr(np.transpose(prints))[0]
                traces = np.transpose([_denoised(trace, 1) for trace in (flat @ prints).T])
                total[area] += (traces @ prints.T).reshape(-1, side, side) * window
    return (total / weight + _denoised(values.mean(0), len(counts) ** -0.5)) * scale


def principal_bands(noisy, sigmas):
    """The principal components of the whitened bands that stand above the noise, each denoised as a picture."""
    flat = noisy.reshape(len(noisy), -1) / sigmas.reshape(-1, 1)
    flat = flat - (level := flat.mean())
    powers, axes = np.linalg.eigh(flat @ flat.T / flat.shape[1])
    axes = axes[:, powers > 1.01 * (1 + (len(flat) / flat.shape[1]) ** 0.5) ** 2]
    parts = [_denoised(part.reshape(noisy.shape[1:]), 1).ravel() for part in axes.T @ flat]
    return (axes @ parts + level).reshape(noisy.shape) * sigmas


def quegan(intensities, side=7):
    """Quegan's filter: each date's local mean, times the mean over dates of each pixel's ratio to its own."""
    local = ndimage.uniform_filter(intensities, side, axes=(-2, -1))
    return local * np.mean(intensities / local, axis=0)
