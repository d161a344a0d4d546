"""From what a user typed to the files that it means: paths and URLs, patterns, and listing."""
