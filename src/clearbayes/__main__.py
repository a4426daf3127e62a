"""``python -m clearbayes``."""

from clearbayes.cli import run

if __name__ == "__main__":
    run()
