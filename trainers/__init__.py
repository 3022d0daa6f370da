"""One file per method. The engine finds every file here by itself."""
