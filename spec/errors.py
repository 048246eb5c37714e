"""The one error that bad input raises."""


class InputError(Exception):
    """Bad input: which file, object and field, why, and how to mend it."""

    def __init__(
        self,
        file: str,
        cause: str,
        *,
        line: int | None = None,
        subject: str = "",
        field: str = "",
        fix: str = "",
    ) -> None:
        self.file, self.line, self.subject, self.field = file, line, subject, field
        self.cause, self.fix = cause, fix
        place = file if line is None else f"{file}:{line}"
        text = ": ".join(part for part in (place, subject, field, cause) if part)
        super().__init__(f"{text}. Fix: {fix}." if fix else f"{text}.")
