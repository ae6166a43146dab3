"""Libraries that only an extra installs."""

from importlib.util import find_spec

from speechenc.errors import UsageError

_MODULES = {"dask": "distributed", "parquet": "pyarrow", "plot": "matplotlib"}


def require_extra(extra: str, needed_by: str) -> None:
    if not find_spec(module := _MODULES[extra]):
        raise UsageError(f"{needed_by} needs {module}: pip install 'speechenc[{extra}]'")
