"""Processing shared by `run`, `import` and `report`: messages, results, jobs and workers."""
