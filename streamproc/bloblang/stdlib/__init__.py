"""The functions and methods, one module for each topic. `library.py` says how to declare one."""
