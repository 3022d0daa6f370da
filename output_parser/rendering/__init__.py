"""From tables to text, Markdown, LaTeX, CSV, plots and a web page."""
