"""What a denoiser does to measurements: python benchmarks/sources.py [--pairs FOLDER]

Stars: 100 Gaussian stars of one width and S/N on a Poisson sky of 400x400, denoised blind. S/N is that of the matched
filter against the sky's noise. Flux is summed within two FWHM, over the true sky. A false peak is a maximum more than
one sigma over the sky, and over three FWHM from any star. The error map is judged at the stars' brightest pixels.

With --pairs, FOLDER holds real micrographs as ``noisy/X`` with ``truth/X``. Each truth is fitted to its capture by a
gain and an offset. Puncta are the truth's peaks under a difference of Gaussians of 1.3 and 4 pixels, which also
measures their flux.

Peers work on the stabilised image, and are told the law: for pairs, the one that we estimate.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import peers
from scipy import ndimage

import clearbayes as cb

SIDE, SPACING, SKY = 400, 40, 200.0
STAR_SNRS = 5, 7, 10, 20, 2000
PUNCTUM_SNRS = (2, 3), (3, 5), (5, 10)
PUNCTUM_WIDTH = 1.3


def ours(noisy, _law, **options):
    found = cb.denoise(noisy, uncertainty=True, workers=1, **options)
    return found.image, found.std


def stabilised(peer, noisy, law):
    values = law.stabilise(noisy.astype(float))
    low, scale = values.min(), 255 / np.ptp(values)
    return law.unstabilise(peer((values - low) * scale, scale) / scale + low), None


DENOISERS = {
    "balanced": ours,
    "best": partial(ours, preset="best"),
    "fast": partial(ours, preset="fast"),
    "nlbayes": partial(ours, method="nlbayes"),
    "bm3d": partial(stabilised, peers.bm3d),
    "cycle-spins": partial(stabilised, peers.cycle_spins),
    "nl-means": partial(stabilised, peers.nl_means),
}


def star_field(fwhm, snr, rng, sky=SKY):
    """The noisy field, the stars alone, and each pixel's distance to the nearest one."""
    width, grid = fwhm / 2.3548, np.arange(SPACING // 2, SIDE, SPACING)
    centres = np.reshape(np.meshgrid(grid, grid), (2, -1)) + rng.uniform(-4, 4, (2, grid.size**2))
    down, across = np.exp(-(((np.arange(SIDE) - centres[..., None]) / width) ** 2) / 2)
    stars, empty = down.T @ across * snr * np.sqrt(sky / np.pi) / width, np.ones((SIDE, SIDE), bool)
    empty[*np.rint(centres).astype(int)] = False
    return rng.poisson(sky + stars).astype(np.float32), stars, ndimage.distance_transform_edt(empty)


def measure_stars(denoiser, fwhm, snr, seed, sky=SKY):
    """The share of the flux that is kept, the number of false peaks, and error over std at each star's peak."""
    noisy, stars, distance = star_field(fwhm, snr, np.random.default_rng([seed, snr]), sky)
    image, std = denoiser(noisy, cb.noise.Poisson())
    light, near = image - sky, distance <= 2 * fwhm
    false = (light == ndimage.maximum_filter(light, 5)) & (light > sky**0.5) & (distance > 3 * fwhm)
    scores = (light - stars)[distance == 0] / (np.nan if std is None else std[distance == 0])
    return light[near].sum() / stars[near].sum(), false.sum(), scores


def stars_table(name, fields):
    for fwhm in (2, 3, 5):
        runs = [[measure_stars(DENOISERS[name], fwhm, snr, seed) for seed in range(fields)] for snr in STAR_SNRS]
        flux, false, scores = (np.array([[run[part] for run in row] for row in runs]) for part in range(3))
        line = f"{name:11} FWHM {fwhm}: flux {' '.join(f'{share:.1%}' for share in flux.mean(axis=1))}"
        line += f"; false peaks {false.mean():.1f}, at most {false.max()}"
        if np.isfinite(scores).all():
            line += f"; error/std {np.sqrt(np.mean(scores**2, axis=(1, 2))).round(2)}"
            line += f"; covered {np.mean(abs(scores) < 1.645, axis=(1, 2)).round(2)}"
        print(line, flush=True)


def contrast(image):
    return ndimage.gaussian_filter(image * 1.0, PUNCTUM_WIDTH) - ndimage.gaussian_filter(image * 1.0, 4)


def puncta_of(noisy, truth):
    """Where the truth has peaks, and their S/N in one capture."""
    true, sigma = contrast(truth), np.sqrt(ndimage.gaussian_filter((noisy - truth) ** 2, 4))
    peaks = (true == ndimage.maximum_filter(true, 5)) & (sigma > 0)
    return peaks, true[peaks] / sigma[peaks] * np.sqrt(4 * np.pi) * PUNCTUM_WIDTH


def load_pairs(folder, chosen=slice(None)):
    pairs = []
    for path in sorted(folder.glob("noisy/*"))[chosen]:
        noisy, truth = cb.read(path).data, cb.read(folder / "truth" / path.name).data.astype(float)
        if noisy.ndim == 2:
            pairs.append((noisy, np.polyval(np.polyfit(truth.ravel(), noisy.ravel(), 1), truth)))
    return pairs


def pairs_table(name, pairs):
    scores, puncta, pixels = [], [], []
    for noisy, truth in pairs:
        law = cb.estimate_noise(noisy)
        law = law.inliers if law.has_outliers else law
        (image, std), (peaks, snr) = DENOISERS[name](noisy, law), puncta_of(noisy, truth)
        covered = abs(image - truth) < 1.645 * (np.nan if std is None else std)
        scores.append(10 * np.log10(255**2 / np.mean((image - truth) ** 2)))
        puncta.append([snr, contrast(image)[peaks], contrast(truth)[peaks], covered[peaks]])
        if std is not None:
            pixels.append([part.mean() for part in np.array_split(covered.flat[np.argsort(std, axis=None)], 5)])
    snr, found, true, covered = np.concatenate(puncta, axis=1)
    groups = [(low <= snr) & (snr < high) for low, high in PUNCTUM_SNRS]
    line = f"{name:11} {np.mean(scores):.2f} dB; puncta keep "
    line += " ".join(f"{np.mean(found[group] / true[group]):.0%}" for group in groups)
    if pixels:
        line += f"; covered at puncta {np.round([covered[group].mean() for group in groups], 2)}"
        line += f", by fifth {np.mean(pixels, axis=0).round(3)}"
    print(line, flush=True)


def ratio_table(folder, names):
    """Where the first stain most exceeds the second. Noise in the truth also decides that, unless it is smoothed."""
    noisy, truth = ([cb.read(folder / kind / name).data * 1.0 for name in names] for kind in ("noisy", "truth"))
    found = [cb.denoise(image, workers=1).image for image in noisy]
    for width in 0, 1:
        excess = np.divide(*(ndimage.gaussian_filter(image, width) + 1 for image in truth))
        chosen = excess > np.quantile(excess, 0.9)
        true, raw, kept = (first[chosen].sum() / second[chosen].sum() for first, second in (truth, noisy, found))
        print(f"chosen on the truth blurred by {width}: raw {raw / true - 1:+.1%}, denoised {kept / true - 1:+.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=Path)
    parser.add_argument("--skip", type=int, default=0, help="leave out the first so many pairs, which were trained on")
    parser.add_argument("--fields", type=int, default=3, help="star fields for each width and S/N")
    parser.add_argument("--only", nargs="+", choices=DENOISERS, default=list(DENOISERS))
    parser.add_argument("--ratio", nargs=2, metavar="FILE", help="two stains of one field among the pairs")
    options = parser.parse_args()
    if options.ratio:
        ratio_table(options.pairs, options.ratio)
        return
    for name in options.only:
        if options.pairs:
            pairs_table(name, load_pairs(options.pairs, slice(options.skip, None)))
        else:
            stars_table(name, options.fields)


if __name__ == "__main__":
    main()
