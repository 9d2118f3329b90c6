"""`jit`, and the guards that tie its programs to the Python state which a trace read."""
