"""The domain: readings, homes, buildings and what is learned about them."""
