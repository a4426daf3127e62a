"""Coordinate search over the float constants of nested frozen dataclasses."""

from dataclasses import fields, is_dataclass, replace

import numpy as np

# The first step for each constant; those in FACTORS move by a factor of exp(step).
STEPS = {"ridge": 0.25, "boost": 0.06, "kept": 0.15, "share": 0.1, "taper": 0.5, "slope": 0.25}
STEPS |= {"flat": 0.06, "pilot_mean": 0.25, "pull": 0.5, "fusion": 0.2}
FACTORS = {"ridge", "boost", "kept", "pull"}
_SOLVER_FACTORS = {"first": 0.4, "least": 0.4, "last": 0.25, "excess": 0.3, "falloff": 0.5, "prior_weight": 0.25}
_SOLVER_FACTORS |= {"final_weight": 0.7, "DAMPING": 0.8, "PRIOR_WEIGHT": 0.4}
_SOLVER_FACTORS |= {"widening": 0.5, "most_restored": 0.4, "locality": 0.3, "skewness": 0.2, "knee": 0.8}
_SOLVER_FACTORS |= {"skewed_inflation": 0.06, "scarce_step": 0.25, "outlier_inflations": 0.15}
_SOLVER_FACTORS |= {"strength": 0.4, "flattest": 1.0, "bending": 0.7, "start_ridge": 1.0, "ramp": 0.5, "sinking": 0.8}
STEPS |= {"by_band": 0.15, "by_width": 0.3, "by_filling": 0.15, "adaptation": 0.07}
STEPS |= {"momentum": 0.06} | _SOLVER_FACTORS
FACTORS |= set(_SOLVER_FACTORS)


def constants(value, path=()):
    """The path to each constant that has a step and is not at its default."""
    if is_dataclass(value):
        for field in fields(value):
            if getattr(value, field.name) != field.default:
                yield from constants(getattr(value, field.name), (*path, field.name))
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from constants(item, (*path, index))
    elif isinstance(value, float) and value and name_of(path) in STEPS:
        yield path


def name_of(path):
    return [part for part in path if isinstance(part, str)][-1]


def moved(value, path, steps, name):
    """`value` with the constant at `path` moved by a number of steps."""
    if not path:
        change = steps * STEPS[name]
        return float(f"{value * np.exp(change):.3g}") if name in FACTORS else round(float(value + change), 2)
    head, *rest = path
    if isinstance(head, int):
        return (*value[:head], moved(value[head], rest, steps, name), *value[head + 1 :])
    return replace(value, **{head: moved(getattr(value, head), rest, steps, name)})


def maximise(score, value, paths, sweeps=2):
    """Fit a parabola along each constant in turn, and keep what scores best."""
    best = score(value)
    for sweep in range(sweeps):
        for path in paths:

            def at(steps, value=value, path=path, scale=0.7**sweep):
                return moved(value, path, steps * scale, name_of(path))

            scores = {0: best, 1: score(at(1))}
            second = 2 if scores[1] > best else -1
            scores[second] = score(at(second))
            curvature, slope, _ = np.polyfit(list(scores), list(scores.values()), 2)
            peak = np.clip(-slope / (2 * curvature), -2.5, 3) if curvature < 0 else 1.5 * second
            if max(scores.values()) > best + 1e-3 and min(abs(peak - steps) for steps in scores) > 0.3:
                scores[peak] = score(at(peak))
            steps = max(scores, key=lambda steps: scores[steps] - 3e-4 * abs(steps))
            best, value = scores[steps], at(steps)
    return value, best
