"""Libraries that only an extra installs."""

from importlib.util import find_spec

from speechenc.errors import UsageError

_MODULES = {"dask": "distributed", "images": "PIL", "parquet": "pyarrow", "plot": "matplotlib"}


def require_extra(extra: str, needed_by: str) -> None:
    if not find_spec(_MODULES[extra]):
        raise UsageError(f"{needed_by} needs an extra: pip install 'speechenc[{extra}]'")
