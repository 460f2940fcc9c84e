"""One thin module for each command. Large libraries are imported lazily, when a command runs."""
