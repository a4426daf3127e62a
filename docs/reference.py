"""Rewrite reference.md from the docstrings: python docs/reference.py"""

import inspect
import re
from pathlib import Path

import clearbayes as cb

MODULES = cb, cb.noise, cb.observation, cb.psf, cb.operators, cb.priors, cb.transforms, cb.estimators


def markdown(docstring):
    """NumPy-style sections become lists."""
    text = re.sub(r"^(\S.*)\n {4}(?=\S)", r"- `\1`: ", inspect.cleandoc(docstring).replace("``", "`"), flags=re.M)
    return re.sub(r"^(\w+)\n-{4,}$", r"*\1*\n", text, flags=re.M).replace("\n    ", "\n  ")


def call(name, function):
    """The name with its parameters and their defaults."""
    parameters = [own for own in inspect.signature(function).parameters.values() if own.name != "self"]
    bare = inspect.Signature([own.replace(annotation=own.empty) for own in parameters])
    return name + re.sub(r"<(?:class '[\w.]+\.|function )(\w+)[^>]*>", r"\1", str(bare))


def entry(name, value):
    own = vars(value).items() if inspect.isclass(value) else ()
    is_bare = inspect.isclass(value) and (issubclass(value, Exception) or inspect.isabstract(value))
    yield f"### `{name if is_bare else call(name, value)}`\n\n{markdown(value.__doc__)}"
    members = []
    for key, member in own:
        found = getattr(value, key, None)
        if not key.startswith("_") and (inspect.isroutine(member) or isinstance(member, property)) and found.__doc__:
            title = call(key, found) if callable(found) else key
            members.append(f"- `.{title}`: " + markdown(found.__doc__).replace("\n", "\n  ").replace("\n  \n", "\n\n"))
    if members:
        yield "*Members*\n\n" + "\n".join(members)


def page():
    parts = ["# API reference\n\nBuilt from the docstrings. Inherited methods are listed under their base class."]
    for module in MODULES:
        parts.append(f"## `{module.__name__}`\n\n{module.__doc__.splitlines()[0]}")
        for name in sorted(module.__all__, key=str.lower):
            if callable(value := getattr(module, name)):
                parts.extend(entry(name, value))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), "utf-8")
