"""Results as terminal text, HTML, Markdown, LaTeX and CSV."""
