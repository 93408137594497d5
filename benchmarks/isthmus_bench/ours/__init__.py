"""The work done through Isthmus, with its default settings."""
