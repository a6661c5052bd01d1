"""Reading users' JSON and YAML files, with errors that name the file and the field."""
