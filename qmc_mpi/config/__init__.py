"""The typed settings, and how they are read from files and overrides."""
