"""The errors that speechenc raises. Each message is one line: the file, the cause, the remedy."""


class SpeechencError(Exception):
    """Base of every error that a user can cause or mend."""


class UsageError(SpeechencError):
    """Options contradict each other, or ask for what the model cannot give."""


class ModelError(SpeechencError):
    """A model cannot be found, read or run."""


class AudioError(SpeechencError):
    """An input cannot be decoded, or holds nothing that the model can take."""


class OutputError(SpeechencError):
    """A result or a cache entry cannot be written."""


class DeviceError(SpeechencError):
    """The ggml library or a device is missing, or has run out of memory."""


class CancelledError(SpeechencError):
    """The call's `cancel` event was set."""


def thread_refused(error: RuntimeError) -> DeviceError:
    remedy = "raise the limit on memory or on processes (ulimit -v, -u), or lower -t"
    return DeviceError(f"{error}; {remedy}")


def check_format_version(
    path: object, found: object, known: int, error: type[SpeechencError]
) -> None:
    if found != known:
        raise error(
            f"{path}: its format is version {found!r:.20}, and this speechenc reads {known}; "
            "upgrade speechenc"
        )
