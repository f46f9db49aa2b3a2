import sys

# Under PYTHONDONTWRITEBYTECODE, each worker would compile the project and rewrite every test.
sys.dont_write_bytecode = False
