"""Time every task, method and preset: python benchmarks/sweep.py [--only JOB...] [--variants NAME...]

The base case is one grey megapixel with known noise, through Python; each variant changes one thing.
The picture is scikit-image's tissue section, mirrored to any size; nothing was tuned on it. Every case
runs in a process of its own, on all cores. Through Python, time starts after a small warm-up call.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

SIGMA, BLUR, FRAMES = 20, 1.5, 8


@dataclass(frozen=True)
class Case:
    side: int = 1024
    kind: str = "grey"
    blind: bool = False
    uncertainty: bool = False
    command: bool = False
    peer: bool = False


VARIANTS = {
    "base": Case(),
    "peer": Case(peer=True),
    "128": Case(side=128),
    "128 peer": Case(side=128, peer=True),
    "colour": Case(kind="colour"),
    "volume": Case(kind="volume"),
    "blind": Case(blind=True),
    "error map": Case(uncertainty=True),
    "command": Case(command=True, blind=True),
    "128 command": Case(side=128, command=True, blind=True),
    "10 Mpx": Case(side=3232),
    "24 Mpx": Case(side=4896),
    "24 Mpx command": Case(side=4896, command=True, blind=True),
}
# A task, its options, and the nearest peer in peers.py.
JOBS = {
    "fast": ("denoise", {"preset": "fast"}, "bm3dcpu_step_4"),
    "balanced": ("denoise", {}, "bm3dcpu_step_3"),
    "best": ("denoise", {"preset": "best"}, "bm3d"),
    "nlbayes": ("denoise", {"method": "nlbayes"}, "bm3dcpu_step_3"),
    "nlmeans": ("denoise", {"method": "nlmeans"}, "nl_means"),
    "wiener": ("denoise", {"method": "wiener"}, "local_wiener"),
    **{name: ("denoise", {"method": name}, "cycle_spins") for name in ("wavelet", "gsm", "curvelet", "combined")},
    "deconvolve": ("deconvolve", {"psf": f"gaussian:{BLUR}"}, "richardson_lucy"),
    "deconvolve wiener": ("deconvolve", {"psf": f"gaussian:{BLUR}", "method": "wiener"}, "unsupervised_wiener"),
    "inpaint": ("inpaint", {}, "biharmonic"),
    "enlarge": ("super_resolve", {"factor": 2}, "cubic"),
    "stack": ("stack", {}, "registered_clipping"),
    "stack median": ("stack", {"method": "median", "align": False}, "median"),
    "stack finer": ("stack", {"factor": 2}, None),
    "noise": ("estimate_noise", {}, "estimate_sigma"),
}


def scene(job, case):
    """The truth, with `side` squared pixels, what the instrument sees of it, and its noise's sigma."""
    import numpy as np
    from scipy import ndimage
    from skimage import data

    task, options, _ = JOBS[job]
    picture, rng = data.immunohistochemistry().astype(np.float32), np.random.default_rng(0)
    picture = picture if case.kind == "colour" else picture.mean(axis=2)
    side, planes = (case.side // 4, 16) if case.kind == "volume" else (case.side, 1)
    wide = np.pad(picture, [(0, side + 64)] * 2 + [(0, 0)] * (picture.ndim - 2), "symmetric")
    spatial = (1, 2) if planes > 1 else (0, 1)

    def view(down, across):
        crops = [wide[down + plane :, across:][:side, :side] for plane in range(planes)]
        return np.array(crops) if planes > 1 else crops[0]

    def reduced(image):
        for axis in spatial * ("factor" in options):
            image = (image.take(range(0, side, 2), axis) + image.take(range(1, side, 2), axis)) / 2
        return image

    truth, sigma = view(9, 9), {"deconvolve": 2, "super_resolve": 2, "inpaint": 0}.get(task, SIGMA)
    if task == "stack":
        moves = rng.integers(19, size=(FRAMES - 1, 2)) if options.get("align", True) else [(9, 9)] * (FRAMES - 1)
        seen = np.array([reduced(view(*move)) for move in ((9, 9), *moves)])
    else:
        seen = ndimage.gaussian_filter(truth, BLUR, axes=spatial) if task == "deconvolve" else reduced(truth)
    seen = seen + sigma * rng.standard_normal(seen.shape, np.float32)
    if task == "inpaint":
        seen[rng.random(truth.shape[: 2 + (planes > 1)]) < 0.2] = np.nan
    return truth, seen, sigma


def axes_of(job, case):
    return "T" * (JOBS[job][0] == "stack") + {"grey": "YX", "colour": "YXS", "volume": "ZYX"}[case.kind]


def prepare(job, case, folder):
    import numpy as np

    import clearbayes as cb

    for name, own in (("", case), ("small-", replace(case, side=128))):
        truth, seen, sigma = scene(job, own)
        np.save(folder / f"{name}truth.npy", truth)
        cb.write(folder / f"{name}seen.tif", cb.Image(seen, axes_of(job, case)))
    print(sigma)


def call(job, case, folder, sigma):
    """Print the seconds, processor seconds and PSNR of one call, and the process's peak before it is scored."""
    import resource

    import numpy as np
    import peers

    import clearbayes as cb

    task, options, peer = JOBS[job]
    if task != "estimate_noise":
        options = options | {"noise": None if case.blind else sigma, "uncertainty": case.uncertainty}
    for name in ("small-", ""):
        image = cb.read(folder / f"{name}seen.tif", in_memory=2**40)
        start = time.perf_counter(), time.process_time()
        found = getattr(peers, peer)(image.data, sigma) if case.peer else getattr(cb, task)(image, **options)
        times = time.perf_counter() - start[0], time.process_time() - start[1]
    peak, truth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, np.load(folder / "truth.npy")
    error = np.nan if task == "estimate_noise" else np.nanmean((np.asarray(found) - truth) ** 2)
    print(json.dumps([*times, peak, float(10 * np.log10(255**2 / error))]))


def child(*arguments):
    """The last line that a Python process prints, its seconds, processor seconds and peak megabytes."""
    start, pipes = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen([sys.executable, *map(str, arguments)], **pipes)
    line = process.stdout.read().splitlines()[-1]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(line)
    return line, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(job, variant):
    """Seconds, processor seconds, peak megabytes and PSNR."""
    (task, options, _), case = JOBS[job], VARIANTS[variant]
    with tempfile.TemporaryDirectory() as folder:
        sigma = child(__file__, "--stage", "prepare", job, variant, folder)[0]
        if not case.command:
            return json.loads(child(__file__, "--stage", "call", job, variant, folder, sigma)[0])
        flags = [word for key, value in options.items() for word in ([f"--{key}", value] if value else [f"--no-{key}"])]
        name = "noise" if task == "estimate_noise" else task.replace("_", "-")
        return *child("-m", "clearbayes", name, Path(folder, "seen.tif"), *flags)[1:], float("nan")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--stage", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stage:
        stage, job, variant, folder, *sigma = options.stage
        {"prepare": prepare, "call": call}[stage](job, VARIANTS[variant], Path(folder), *map(float, sigma))
        return
    print(f"{'job':18}{'variant':15}{'seconds':>8}{'cores':>6}{'MB':>6}{'dB':>7}")
    for job in options.only:
        ours = {}
        for variant in options.variants:
            case = VARIANTS[variant]
            if case.peer and not JOBS[job][2]:
                continue
            try:
                seconds, ours[case], peak, score = measure(job, variant)
            except RuntimeError as error:
                print(f"{job:18}{variant:15}{error}", flush=True)
                continue
            mine = ours.get(replace(case, peer=False)) if case.peer else None
            ratio = f"  {JOBS[job][2]}: {ours[case] / mine:.2g} times our processor time" if mine else ""
            print(
                f"{job:18}{variant:15}{seconds:8.3f}{ours[case] / seconds:6.1f}{peak:6.0f}{score:7.2f}{ratio}",
                flush=True,
            )


if __name__ == "__main__":
    main()
