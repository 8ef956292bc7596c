"""Functions of whole arrays, made from functions of items: ufuncs and reductions."""
