"""Importers, which turn other projects' tasks into Harbor task folders."""
