"""The file formats, one per module.

Each module defines one `base.Format`: a function that detects the format, a function that reads it, and any
writers. `registry` lists them in the order of detection. Every reader returns an ordinary table, whose cells
may be lists, images or graphs; `nearkin.columns` decides how those are compared.
"""
