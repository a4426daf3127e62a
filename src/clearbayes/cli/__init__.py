"""The command line. Each command is a thin call of one task, imported only when it runs."""

import gc
import shlex
import signal
import sys

from cyclopts import App, CycloptsError

from clearbayes.cli import align, demo, denoise, experiment, inverse, noise, stack
from clearbayes.cli.console import command_line, complain
from clearbayes.core.errors import InputError, cause_of

app = App(
    name="clearbayes",
    help="Restore noisy images by Bayesian estimation, with no tuning.",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for _command in (
    denoise.denoise,
    stack.stack,
    align.align,
    inverse.deconvolve,
    inverse.inpaint,
    inverse.super_resolve,
    noise.noise,
    demo.demo,
    experiment.experiment,
):
    app.command(_command)


def main(arguments: list[str] | None = None) -> int:
    """Run one command and return its exit code: 0, 2 for bad input, or 130 if interrupted."""
    command_line.set(shlex.join(["clearbayes", *(sys.argv[1:] if arguments is None else arguments)]))
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except (InputError, CycloptsError) as error:
        complain(str(error))
        return 2
    except Exception as error:
        complain(f"{cause_of(error)}.")
        return 2
    except KeyboardInterrupt:
        complain("interrupted; no file is left half written.")
        return 130


def run() -> None:
    """The entry point. A request to terminate, or a closed terminal, cleans up as Ctrl-C does."""
    for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    # Numba's imports make many lasting objects. Tracing them, often and again at exit, would cost 0.3 seconds.
    gc.set_threshold(20_000)
    code = main()
    gc.freeze()
    sys.exit(code)
