"""The expected load of a building's meter, and the savings measured against it."""
