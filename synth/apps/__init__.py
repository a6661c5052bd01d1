"""Having a model write mock apps, with their tasks, verifiers and solutions."""
