"""Processing of many sites from one table or data set, locally or on a Dask cluster."""
