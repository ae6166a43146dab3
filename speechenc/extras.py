"""Libraries that only an extra installs."""

from importlib.util import find_spec

from speechenc.errors import UsageError

_MODULES = {
    "dask": ["distributed"],
    "images": ["PIL"],
    "parquet": ["pyarrow"],
    "plot": ["matplotlib"],
    "serve": ["fastapi", "python_multipart", "uvicorn", "websockets"],
}


def require_extra(extra: str, needed_by: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise UsageError(f"{needed_by} needs an extra: pip install 'speechenc[{extra}]'")
