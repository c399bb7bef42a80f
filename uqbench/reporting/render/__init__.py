"""Render leaderboards as HTML, LaTeX, Markdown, CSV and terminal text."""
