"""The U-Nets: their kernels against plain NumPy, and what must hold whatever they have learned."""

import numpy as np
import pytest
from conftest import psnr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

import clearbayes as cb
from clearbayes.estimators.learned import photographs, solving
from clearbayes.estimators.learned.evidence import Evidence
from clearbayes.estimators.learned.weights import stored


def in_cells(planes):
    count, height, width = planes.shape
    return (
        planes.reshape(count, height // 2, 2, width // 2, 2)
        .transpose(0, 2, 4, 1, 3)
        .reshape(4 * count, height // 2, -1)
    )


def reference(weights, evidence):
    """The network as its description has it, in float64, on (channels, rows, columns)."""

    def convolved(name, state):
        taps = weights[f"{name}.weight"]
        padded = np.pad(state, [(0, 0), *[(taps.shape[-1] // 2,) * 2] * 2])
        windows = sliding_window_view(padded, taps.shape[2:], axis=(1, 2))
        return np.einsum("oiab,iyxab->oyx", taps, windows, optimize=True) + weights[f"{name}.bias"][:, None, None]

    def block(name, state):
        return state + convolved(f"{name}.second", convolved(f"{name}.first", state).clip(0))

    def from_scale(depth, state):
        state = block(f"before.{depth}", state + (weights[f"context.{depth}.weight"] @ evidence.context)[:, None, None])
        if depth < 2:
            down = np.tensordot(weights[f"down.{depth}.weight"].reshape(-1, 4 * len(state)), in_cells(state), 1)
            coarse = from_scale(depth + 1, down + weights[f"down.{depth}.bias"][:, None, None])
            state = state + np.einsum("ioab,iyx->oyaxb", weights[f"up.{depth}.weight"], coarse).reshape(state.shape)
        return block(f"after.{depth}", state)

    count = len(evidence.removed)
    removed, detail = (
        in_cells(np.pad(planes, [(0, 3 - count), (0, 0), (0, 0)])).astype(float)
        for planes in (evidence.removed.clip(-6, 6), evidence.detail)
    )
    means = ndimage.convolve(
        detail.reshape(3, 4, *detail.shape[1:]).mean(axis=1), np.outer(*[[1, 2, 1]] * 2)[None] / 16
    )
    signal = np.concatenate([detail - means.repeat(4, axis=0), means, np.ones_like(means[:1])]).clip(-32, 32)
    cells = np.concatenate([removed, in_cells(evidence.hint).clip(-6, 6), signal / (1 + (signal / 32) ** 2)])
    state = from_scale(0, convolved("head", cells))
    outputs = (convolved("tail", state) / 10).clip(-6, 6)
    powers = np.square(detail).reshape(3, 4, *detail.shape[1:]).sum(axis=1)
    fading = np.minimum(powers / 0.02, np.clip(2 - powers.max(axis=0) / 64**2, 0, 1)).repeat(4, axis=0)
    change = (outputs[:12] + outputs[12:15].clip(-1, 1).repeat(4, axis=0) * removed) * fading
    return change[: 4 * count], convolved("spread", abs(state))[: 4 * count].clip(max=0.3)


@pytest.mark.parametrize("module", [photographs, solving], ids=["photographs", "solving"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (2, 72, 24), (3, 16, 216)], ids=str)
def test_kernels_match_numpy(module, shape, rng):
    removed, detail = rng.normal(size=(2, *shape)).astype("f4")
    removed[0, 3, 4], detail[0, 5, 2] = 20, -40
    evidence = Evidence(
        removed, rng.normal(0, 0.2, (1, *shape[1:])).astype("f4"), 2 * detail, rng.random(module.CONTEXT_SIZE, "f4")
    )
    change, variance = module.NETWORK.correct(evidence, True)
    expected = reference(stored(module.NETWORK.name), evidence)
    np.testing.assert_allclose([in_cells(change), in_cells(np.log(variance))], expected, atol=2e-3)


@pytest.mark.parametrize("count", [2, 4, 5])
def test_any_number_of_colours_gains_from_the_network(colour_photo, count):
    clean = (colour_photo @ np.random.default_rng(count).dirichlet([0.5] * 3, count).T)[:96, :96]
    noisy = cb.noise.Gaussian(25).sample(clean, rng=0)
    found, draft = (cb.denoise(noisy, 25, axes="YXS", preset=preset).image for preset in ("balanced", "fast"))
    assert all(psnr(found[..., at], clean[..., at]) > psnr(draft[..., at], clean[..., at]) + 0.1 for at in range(count))


@pytest.mark.parametrize("height", [1e3, 1e6])
def test_no_stripes_beside_an_edge_far_above_the_noise(height, rng):
    rows, columns = np.mgrid[:128, :128]
    clean, distance = height * (columns + 0.3 * rows > 80), abs(columns + 0.3 * rows - 80)
    errors = cb.denoise(rng.normal(clean), 1).image - clean
    assert np.std(errors[(distance > 8) & (distance < 19)]) < 0.25
