"""The one path from files to elements that every reader shares."""
