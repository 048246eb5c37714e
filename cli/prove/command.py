"""`apportion prove`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from apportion.cli.options import Output
from apportion.cli.terminal.progress import progress
from apportion.cli.terminal.streams import print_json, print_text
from apportion.spec.errors import InputError

_REFUTED, _UNDECIDED = 1, 3


def prove(
    mutants: Annotated[
        bool, Option("--mutants", help="Also mutate the code, to show that the proofs can fail.")
    ] = False,
    smt2: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write each claim as an SMT-LIB file that must be unsat."),
    ] = None,
    output: Annotated[
        Output, Option("--output", "-o", help="Text for people, or one JSON document.")
    ] = Output.TEXT,
) -> None:
    """Prove the kernel's theorems with Z3, about the code that it runs."""
    with progress("Proving"):
        from apportion.cli.prove.text import proofs_text
        from apportion.proofs.results.mutants import hunt
        from apportion.proofs.results.report import Prover
        from apportion.proofs.theorems.catalogue import THEOREMS

        if smt2:
            _write(smt2, {})  # A bad folder is reported at once.
        prover = Prover()
        results = [prover.prove(theorem) for theorem in THEOREMS]
        found = {result.verdict for result in results}
        if smt2:
            for theorem in THEOREMS:
                _write(smt2, prover.scripts(theorem))
        # Beside a theorem that already fails, every mutant would look caught.
        report = hunt() if mutants and found == {"proved"} else None

    if output is Output.JSON:
        print_json({"theorems": results} | ({"mutants": report} if report else {}))
    else:
        print_text(proofs_text(results, report))
    if found != {"proved"}:
        raise Exit(_REFUTED if "refuted" in found else _UNDECIDED)


def _write(folder: Path, files: dict[str, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / f"{name}.smt2").write_text(text, "utf-8")
    except OSError as error:
        cause = f"cannot write there: {error.strerror}"
        raise InputError(str(folder), cause, field="--smt2", fix="name a writable folder") from None
