"""Refusing a stored file whose format this speechenc would misread."""

from speechenc.errors import SpeechencError


def check_format_version(
    path: object, found: object, known: int, error: type[SpeechencError]
) -> None:
    if found != known:
        raise error(
            f"{path}: its format is version {found!r:.20}, and this speechenc reads {known}; "
            "upgrade speechenc"
        )
