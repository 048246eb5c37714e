"""`python -m apportion.cli`."""

from apportion.cli.main import main

main()
