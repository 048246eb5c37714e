"""The entry point."""

import gc
import sys

from apportion.cli.process import collect_cycles_seldom, do_without_pandas, end_on_signals
from apportion.cli.terminal.streams import complain, guard_streams
from apportion.spec.errors import InputError

BAD_INPUT = 2


def main() -> None:
    end_on_signals()
    guard_streams()
    collect_cycles_seldom()
    do_without_pandas()
    # Imported only now, so that an early Ctrl-C is as quiet as a late one.
    from apportion.cli.app import app
    from apportion.cli.usage import run

    try:
        sys.exit(run(app))
    except InputError as error:
        complain(str(error))
        sys.exit(BAD_INPUT)
    finally:
        gc.freeze()  # Or Python would scan every object for cycles on its way out.
