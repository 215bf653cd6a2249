"""From a locked recipe to files in dist/."""
