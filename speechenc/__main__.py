import gc
import sys
from typing import NoReturn

from speechenc.errors import DeviceError, check_system


def main() -> NoReturn:
    try:
        check_system()
    except DeviceError as error:
        sys.exit(f"error: {error}")
    gc.set_threshold(100_000)  # Imports and graphs make many objects, and hardly any cycles.
    from speechenc.cli import app

    app.main()


if __name__ == "__main__":
    main()
