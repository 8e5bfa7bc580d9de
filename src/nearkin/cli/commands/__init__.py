"""One module per command. Its function's docstring is the help, and its parameter names are the flags.

`app` imports every module here to list the commands, so the library is imported with `lazy`.
"""
