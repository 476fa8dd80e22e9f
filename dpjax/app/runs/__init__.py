"""Planning a config, running it into a folder, and continuing it there."""
