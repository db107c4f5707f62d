"""The command line: `python launch.py --help`."""

from tfx_jax.cli import main

if __name__ == "__main__":
    main()
