"""Single-file HTML reports, which show input files with the views of the web page."""
