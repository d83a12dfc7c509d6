"""The entry point: notices go to stderr, and a user's mistake ends in one message and status 2."""

import logging
import signal
import sys

from bioseqlm.cli.commands import app
from bioseqlm.errors import BioseqlmError


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)  # above any progress bar


def main() -> None:
    logger = logging.getLogger("bioseqlm")
    logger.handlers = [_NoticeHandler()]
    logger.setLevel(logging.INFO)
    # Its line for every retry would bury our one message.
    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)
    # An exception, unlike the default, lets partial results be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="bioseqlm")
    except (BioseqlmError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
