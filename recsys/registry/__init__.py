"""The import path that models of format 1 name as their loader. It cannot move."""
