"""The command line: a thin layer over the functions that `warcfilter` exports.

This file joins the commands into one program, and turns errors into messages and exit statuses.
"""

import gc
import logging
import os
import signal
import sys

import click

from warcfilter.cli import files, questions
from warcfilter.cli.terminal import tell
from warcfilter.errors import UsageError, WarcfilterError, describe
from warcfilter.version import __version__


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


class _Program(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            os._exit(0)  # The reader has all it wants. A normal exit would try to flush once more.
        except (WarcfilterError, OSError) as error:
            tell(*f"Error: {describe(error)}".split("\n"))
            sys.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            tell("Interrupted. The same command resumes from here.")
            sys.exit(130)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="warcfilter")
def program() -> None:
    """Remove from web crawls what publishers have refused to machine learning, and keep the evidence.

    \b
    Example:
      warcfilter filter segment/warc -o out
    """


for command in [*files.COMMANDS, *questions.COMMANDS]:
    program.add_command(command)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start a spinning thread for each core.
    gc.set_threshold(50_000)  # We make few cycles, and the usual search for them takes over 1% of a run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Schedulers stop jobs this way: clean up too.
    logging.getLogger("warcfilter").addHandler(_Notes())
    program(prog_name="warcfilter")
