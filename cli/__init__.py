"""The `clawtree` command. Internal as Python."""
