"""Runs the benchmarks, and writes their tables into docs/performance.md.

Exits 1 if a target is missed. Run it on a machine that does nothing else.
"""

import argparse
import compileall
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
BENCHMARKS = ("plan", "scale", "kube", "service", "proofs", "verify", "simulate", "starvation")


def tables_in(output: str) -> dict[str, str]:
    return dict(re.findall(r"^### (.+)\n\n((?:\|.*\n)+)", output, re.MULTILINE))


def with_tables(page: str, tables: dict[str, str]) -> str:
    for title, table in tables.items():
        marker = f"<!-- table: {title} -->\n"
        before, found, after = page.partition(marker)
        if not found:
            sys.exit(f"{PAGE.name} has no line {marker.strip()}")
        page = before + marker + table + re.sub(r"\A(?:\|.*\n)*", "", after)
    return page


def run(name: str, data: Path) -> bool:
    command = [sys.executable, str(HERE / f"{name}.py"), str(data)]
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    PAGE.write_text(with_tables(PAGE.read_text(), tables_in("".join(lines))))
    return not process.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tools/ and traces/")
    parser.add_argument("--only", action="append", choices=BENCHMARKS, help="repeatable")
    options = parser.parse_args()
    for marker in HERE.parent.glob("*/py.typed"):  # As pip does, or each start would compile.
        compileall.compile_dir(marker.parent, quiet=1)
    if failed := [name for name in options.only or BENCHMARKS if not run(name, options.data)]:
        sys.exit(f"\nA target was missed, or the run failed, in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
