"""A group's score and its interval from weighted cases, and the tests of gaps and changes."""
