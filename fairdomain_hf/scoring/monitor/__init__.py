"""`monitor`: when, on which scanner and for whom a model's predictions left those that were accepted."""
