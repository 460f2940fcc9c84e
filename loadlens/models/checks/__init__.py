"""Engineering checks: rules that a building should obey, whatever its history."""
