"""This module is the command line: `python -m jaxgpu` is the demo, and `run` starts a program."""

import argparse
import sys

from jaxgpu import _demo, _run
from jaxgpu._demo import tables


def main() -> int:
    # argparse never sees a program's arguments, since it would drop a `--` among them.
    if sys.argv[1:2] == ["run"]:
        return _run.run(sys.argv[2:])
    argparse.ArgumentParser(
        prog="python -m jaxgpu",
        usage=f"%(prog)s\n       {_run.USAGE}",
        description=f"Without arguments, this runs the demo. {_demo.__doc__}",
        epilog=_run.DESCRIPTION,
    ).parse_args()
    return tables.main()


if __name__ == "__main__":
    sys.exit(main())
