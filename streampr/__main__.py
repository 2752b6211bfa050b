"""`python -m streampr` is the same program as `streampr`."""

from streampr.cli.main import main

if __name__ == "__main__":
    main()
