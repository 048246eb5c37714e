# These need Chromium, so pytest runs them only when the files are named: `make test-browser`.
collect_ignore_glob = ["test_*.py"]
