import gc
import sys


def main() -> None:
    gc.set_threshold(500_000)  # Imports and graphs make many objects, and hardly any cycles.
    try:
        from speechenc.cli.process import ended_by_signals, open_standard_streams

        open_standard_streams()
        with ended_by_signals():
            from speechenc.cli import app

            app.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
