"""What test_compatibility.py runs with a release and with the present code, through the public interface only.

A topic is a module with `CASES`, `store(name)` and `load(name, stored)`. `store` may write below the current folder,
and returns a pair: what `load` needs, and what `load` should then return. Both are made of built-in types.
"""
