"""The `gpukm` program."""

import gc


def run() -> None:
    # Collecting among freshly imported modules, then again at exit, is a sixth of a short run.
    gc.set_threshold(100_000)
    from gpukm.cli import main

    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
