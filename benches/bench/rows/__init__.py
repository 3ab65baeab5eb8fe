"""One module for each row. Its `measure` yields results, and its docstring gives the method."""
