"""Every HTML page, chart and overlay."""
