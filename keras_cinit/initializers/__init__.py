"""One base class holds the call; a subclass names its law and its power."""
