"""`python -m lungevaty`, which is how torchrun starts it."""

from lungevaty.cli.app import main

if __name__ == "__main__":
    main()
