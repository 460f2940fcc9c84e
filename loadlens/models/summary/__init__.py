"""The summary of a home: what it owns, its yearly energy and its response to temperature."""
