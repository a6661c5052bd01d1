"""The syntaxes in which models write a call. Each module has `parse` and `render`, and none runs what it reads."""
