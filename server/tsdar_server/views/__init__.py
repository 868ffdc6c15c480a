"""One set of views, for the live dashboard and for report.html. Python computes; static/ only draws."""
