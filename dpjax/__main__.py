"""`python -m dpjax`."""

from dpjax.app.cli import main

main()
