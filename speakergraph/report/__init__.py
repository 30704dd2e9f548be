"""Results for people to read: terminal tables, plots and self-contained HTML pages."""
