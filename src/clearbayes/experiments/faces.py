"""A PCA prior for faces: its components, its samples, and its over-fitting."""

import clearbayes as cb
from clearbayes import estimators, operators, priors
from clearbayes.estimators.risk import psnr
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def run(samples: Samples, sheet: Sheet) -> None:
    """The prior spans only its examples, so it restores those almost exactly, and other faces poorly."""
    faces = samples.faces()
    held = min(10, len(faces) // 2)
    prior, same = priors.LowRank.fit(faces[:-held]), operators.Identity(faces[0].shape)
    sheet.row("The prior")
    sheet.note("examples", len(faces) - held)
    sheet.show("mean", prior.mean)
    for index, component in enumerate(prior.components[:2]):
        sheet.show(f"component {index + 1}", component, limits=(None, None))
    sheet.row("Samples")
    for seed in range(3):
        sheet.show("a sample", prior.sample(rng=seed))
    for name, group in (("Faces that it learned from", faces[:held]), ("Other faces", faces[-held:])):
        sheet.row(f"{name}, sigma 40")
        noisy = cb.noise.Gaussian(40).sample(group, rng=0)
        restored = [estimators.lmmse(face, same, 40, prior).mean for face in noisy]
        sheet.show(name.lower(), group[0])
        sheet.show("noisy", noisy[0])
        sheet.show("LMMSE", restored[0])
        sheet.note("noisy, dB", psnr(noisy, group))
        sheet.note("LMMSE, dB", psnr(restored, group))
