"""The judge: a model that grades an attempt against a rubric, or by its screens."""
